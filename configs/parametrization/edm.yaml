weighting: edm
