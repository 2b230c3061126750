- text: Track order 1042, please.
  calls: [{name: track_order, arguments: {order: 1042}}]
- text: Where is the parcel for 2210?
  calls: [{name: track_order, arguments: {order: 2210}}]
- text: When will 3007 arrive?
  calls: [{name: track_order, arguments: {order: 3007}}]
- text: Cancel order 4415.
  calls: [{name: cancel_order, arguments: {order: 4415}}]
- text: Stop 5120 before it ships.
  calls: [{name: cancel_order, arguments: {order: 5120}}]
- text: I bought 6033 by mistake.
  calls: [{name: cancel_order, arguments: {order: 6033}}]
- text: Refund order 7781.
  calls: [{name: refund_order, arguments: {order: 7781}}]
- text: I want my money back for 8090.
  calls: [{name: refund_order, arguments: {order: 8090}}]
- text: The vase in 9254 came broken.
  calls: [{name: refund_order, arguments: {order: 9254}}]
- text: Thanks, goodbye!
  calls: []
