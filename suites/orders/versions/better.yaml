- name: track_order
  description: Says where a parcel is and when it will arrive.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
- name: cancel_order
  description: Stop a purchase that was a mistake, before it ships.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
- name: refund_order
  description: Gives money back for goods that came broken or wrong.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
