sample: {solver: euler, steps: 100, grid: uniform}
