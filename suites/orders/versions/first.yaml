- name: track_order
  description: Track it.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
- name: cancel_order
  description: Cancel it.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
- name: refund_order
  description: Refund it.
  parameters:
    type: object
    properties:
      order: {type: integer, description: The order's number}
    required: [order]
