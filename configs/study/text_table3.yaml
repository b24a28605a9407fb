about: Tables 3 and 6 of the text paper. The judge's ratings of one-step outputs, for all, short and long sentences.
settings: {eval.metrics: [bleu, judge]}
grid: {recipe: [qqp, paws, parasci]}
rows:
  flow matching: {objective: flow}
  shortcut: {}
