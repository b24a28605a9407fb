defaults: [qqp, _self_]
data: {source: HHousen/ParaSCI, max_length: 256}
