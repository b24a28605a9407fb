model: {channels: [32, 64], layers: 1, attention: []}
