about: Tables 1 and 5 of the text paper. The shortcut model against plain flow matching, in one step.
settings: {eval.metrics: [bleu, rouge, bertscore]}
grid: {recipe: [qqp, paws, parasci]}
rows:
  flow matching: {objective: flow}
  shortcut: {}
