model: {width: 128, layers: 3}
