about: The unrolling paper's straightening (C) and variance-aware (E) add-ons, without OT. It gives no strengths.
recipe: points_paper
settings: {objective: unrolled, coupling: independent}
grid: {data.source: [s_curve, swiss_roll], seed: [0, 1, 2, 3, 4]}
rows:
  none: {}
  straighten: {objective.straighten: 1.0}
  straighten-detached: {objective.straighten: 1.0, objective.straighten_detach: true}
  variance, exponential: {objective.variance: 0.001}
  variance, Hutchinson: {objective.variance: 0.05, objective.variance_estimate: hutchinson}
