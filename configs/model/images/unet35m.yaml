model: {channels: [128, 256, 256, 256], layers: 2, attention: [16]}
