# Sorts a support ticket into one of five queues.
- role: system
  content: >-
    Classify the customer message.
    Reply with exactly one of these labels: payment, login, privacy, suggestion, error.

- role: user
  content: "Message: I was billed for a plan we no longer use.\nLabel:"
- role: assistant
  content: payment

- role: user
  content: "Message: My password is rejected and I cannot sign in.\nLabel:"
- role: assistant
  content: login

- role: user
  content: "Message: What personal data do you store, and who can see it?\nLabel:"
- role: assistant
  content: privacy

- role: user
  content: "Message: It would be nice to have a print view for lists.\nLabel:"
- role: assistant
  content: suggestion

- role: user
  content: "Message: The page freezes when I open a report.\nLabel:"
- role: assistant
  content: error

- role: user
  content: "Message: How much is the yearly plan, and can we get an invoice?\nLabel:"
- role: assistant
  content: payment

- role: user
  content: "Message: Please remove my details from your records.\nLabel:"
- role: assistant
  content: privacy

- role: user
  content: "Message: The totals in the chart are wrong since Monday.\nLabel:"
- role: assistant
  content: error

- role: user
  content: "Message: Could you add a way to archive old boards?\nLabel:"
- role: assistant
  content: suggestion

- role: user
  content: "Message: I never receive the code, so I am locked out of my account.\nLabel:"
- role: assistant
  content: login

- role: user
  content: "Message: I wish I could sort the list by owner.\nLabel:"
- role: assistant
  content: suggestion

- role: user
  content: "Message: Attachments disappear after I upload them.\nLabel:"
- role: assistant
  content: error

- role: user
  content: "Message: Do other companies get access to my information?\nLabel:"
- role: assistant
  content: privacy

- role: user
  content: "Message: cannot get into my account, the reset link does not work\nLabel:"
- role: assistant
  content: login

- role: user
  content: "Message: You charged my card too much. I want a refund.\nLabel:"
- role: assistant
  content: payment

- role: user
  content: "Message: Two-step verification fails when I sign in.\nLabel:"
- role: assistant
  content: login

- role: user
  content: "Message: Is there a discount if we buy more seats?\nLabel:"
- role: assistant
  content: payment

- role: user
  content: "Message: I can't log in, it shows an error about my username.\nLabel:"
- role: assistant
  content: login

- role: user
  content: "Message: Our last bill has the wrong amount on it.\nLabel:"
- role: assistant
  content: payment

- role: user
  content: "Message: {{ text }}\nLabel:"
