model: {channels: [32, 32], layers: 1, attention: []}
