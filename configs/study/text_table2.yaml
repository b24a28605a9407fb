about: Table 2 of the text paper. The five extensions, on QQP. The paper gives no guidance strength.
recipe: qqp
settings: {eval.metrics: [bleu, rouge, bertscore]}
rows:
  shortcut: {}
  self-conditioning: {model.self_conditioning: true}
  classifier-free guidance: {data.source_dropout: 0.1, sample.guidance: 0.5}
  BERT initialisation: {model.init: bert}
  embedding initialisation: {model.init: embeddings}
  frozen embeddings: {model.init: frozen}
