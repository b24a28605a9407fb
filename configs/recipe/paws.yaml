defaults: [qqp, _self_]
data: {source: google-research-datasets/paws}
