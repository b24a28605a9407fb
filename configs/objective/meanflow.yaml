times: {name: logit_normal, mean: -0.6, sigma: 1.6}
model: {time_scale: 4} # a faster time embedding inflates du/dt
sample: {solver: euler, steps: 1, grid: uniform}
