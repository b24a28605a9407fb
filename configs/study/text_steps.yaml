about: Figure 2 of the text paper. Both models at each number of decoding steps, on QQP.
recipe: qqp
settings: {eval.metrics: [bleu, rouge, bertscore], eval.final_steps: [1, 2, 4, 8, 64, 128, 256]}
rows:
  flow matching: {objective: flow}
  shortcut: {}
