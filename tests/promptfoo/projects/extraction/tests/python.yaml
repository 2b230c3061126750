- vars: {letter: About 100, total: 100}
  assert: &close
    - type: python
      value: file://checks/totals.py:closeness
      threshold: .9
      config: {scale: 100}
- vars: {letter: About 200, total: 200}
  assert: *close
- vars:
    letter: See the hints
    total: 7
    hints: [{text: it is odd}, {text: it is small}]
  assert:
    - type: python
      value: |
        invoice = json.loads(output)
        if context["vars"]["strict"] is not True:
            return False
        return invoice["total"] == {{ total }}
