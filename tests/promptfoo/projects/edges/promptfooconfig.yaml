# The model echoes, so each value of `say` is an output. These are the places where JavaScript and Python differ.
prompts: ["Say: {{ say }}"]
providers: [openai:chat:echo]
tests:
  - vars: {say: ["a1", "a١", "a1\n\n", "é1"]}
    assert: [{type: regex, value: '^\w\d$'}]
  - vars: {say: ["a\u00a0b", "a\u0085b", "a\ufeffb", "a\u001cb"]}
    assert: [{type: regex, value: 'a\sb'}]
  - vars: {say: ["a\rb", "a-b", "a😀b"]}
    assert: [{type: not-regex, value: a.b}]
  - vars: {say: ["x{,2}", "xx", "A]", "p{L}"]}
    assert: [{type: regex, value: '^x{,2}$|^\A]|\p{L}'}]
  - vars: {say: ["😀 ok", "😁 ok"]}
    assert: [{type: regex, value: '^(?<face>😀)[^]ok'}]
  - vars: {say: ["okx", "ok😀"]}
    assert: [{type: levenshtein, value: ok, threshold: 1}]
  - vars: {say: ["7", "007"]}
    assert: [{type: equals, value: 007}]
  - vars: {say: ["1.5", "1.50"]}
    assert: [{type: equals, value: 1.50}]
  - vars: {say: ["no", "false"]}
    assert: [{type: equals, value: no}]
  - vars: {say: ["İSTANBUL", "STRASSE", "Straße"]}
    assert: [{type: icontains-any, value: "straße, istanbul"}]
  - vars: {say: ["a, b", "a"]}
    assert: [{type: contains-any, value: '"a, b", c'}]
  - vars: {say: ["it is true 1,2", "it is True [1, 2]"], flag: true, numbers: [1, 2]}
    assert: [{type: contains, value: "{{ flag }} {{ numbers }}{{ absent }}"}]
  - vars: {say: ["{{ 6 * 7 }}", "{{ unknown }} 42", "{{ other }}"], other: "41"}
    assert: [{type: contains, value: 42}]
  - vars: {say: ["one\u00a0two", " one  two three ", "one"]}
    assert: [{type: not-word-count, value: 2}]
  - vars: {say: ["0", "0.25", "7", "-1", "text"]}
    assert: [{type: python, value: "float(output)"}]
  - vars: {say: ["0.25", "0.75", "text"]}
    threshold: 0.5
    assert: [{type: not-python, value: "float(output)", threshold: 0.5}]
  - vars: {say: ["TRUE", "False", "maybe"]}
    assert: [{type: python, value: output}]
  - vars: {say: ["any"]}
    assert: [{type: python, value: "{'pass': True}"}]
  - vars: {say: ["a b c", "a", "c"]}
    threshold: 0.6
    assert:
      - {type: assert-set, weight: 3, assert: [{type: contains, value: a, weight: 4}, {type: contains, value: b}]}
      - {type: contains, value: c}
  - vars: {say: ["a", "b"]}
    assert: [{type: assert-set, weight: 0, assert: [{type: contains, value: a}]}]
  - vars: {say: ["12", "NaN", "'a'"]}
    assert: [{type: not-is-json, value: "type: string"}]
  - vars: {say: ["12", "12.5"]}
    assert: [{type: is-json, value: {type: integer}}]
