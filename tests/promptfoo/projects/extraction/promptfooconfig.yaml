# A conversation, two models, tests in several files, schemas and Python.
prompts:
  - id: file://chat.json
    label: extract
providers:
  - id: openai:chat:gpt-4o-mini
    label: small
  - id: anthropic:messages:claude-haiku-4-5
    label: claude
    config:
      max_tokens: 200
      temperature: 0.2
assertionTemplates:
  invoice:
    type: contains-json
    value: file://invoice.schema.json
defaultTest:
  vars:
    currency: EUR
    strict: true
  assert:
    - $ref: "#/assertionTemplates/invoice"
tests:
  - file://tests/*.yaml
  - file://tests/more.jsonl
  - description: Letters on file
    vars:
      letter: file://letters/*.txt
      total: 40
    assert:
      - type: python
        value: file://checks/totals.py
