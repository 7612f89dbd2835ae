description: Writes fixed samples or comes to harm, with no harness, which an emulated node is slow to import.
stack: python
benchmarks:
  each: {args: {act: steady}}
  whole: {args: {act: steady}, layout: all-devices}
  span: {args: {act: span}, layout: multi-node}
  halved: {args: {act: hang}, layout: multi-node}
  reader: {args: {act: steady, text: "$(HOME) $$ `id` 'a' \"b\" %41 &c=d\ne"}, dataset: words}
  hungry: {args: {act: hungry}}
  cut-off: {args: {act: hang_once}}
  last: {args: {act: hang}}
datasets:
  words: {command: [python, main.py], args: {act: generate}}
