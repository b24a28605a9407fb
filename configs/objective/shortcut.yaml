sample: {solver: euler, steps: 1, grid: dyadic}
