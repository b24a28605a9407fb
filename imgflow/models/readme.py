"""A model folder's README, which the Hugging Face Hub shows as its model card."""

import yaml

from imgflow.config.recipes import nest
from imgflow.models.card import Card

TEMPLATE = """\
---
tags: [imgflow, flow-matching]
---

# A flow-matching model of {task}

{origin}

## Sampling

With imgflow installed, and this folder or its Hub id as `MODEL`:

```
{command}
```

By default it samples with `{sampling}`.
{scores}{settings}"""


def readme(card: Card, command: str) -> str:
    trained = f"Trained with imgflow for {card.step:,} steps. The weights are a moving average"
    trained += "." if card.ema_multiple == 1 else f", with {card.ema_multiple:g} times the half-life below."
    return TEMPLATE.format(
        task=card.task,
        origin=trained if card.training else "A pretrained DDPM, sampled as a flow. Its own licence applies.",
        command=command,
        sampling=" ".join(f"{name}={value}" for name, value in card.sampling.items()),
        scores=_block("Scores\n\nMeasured during training. Compare only scores of equal `protocol`.", card.scores),
        settings=_block("Data and settings", nest(card.training)),
    )


def _block(heading: str, values: dict[str, object]) -> str:
    return f"\n## {heading}\n\n```yaml\n{yaml.safe_dump(values, sort_keys=False)}```\n" if values else ""
