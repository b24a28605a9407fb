"""The settings that every task shares. A field's annotation is its check and its `--help` line."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from imgflow.config.values import Help

MUON_RATE, MUON_WIDTH, MUON_POWER = 7e-3, 64, 0.6
Precision = Literal["auto", "fp32", "tf32", "bf16", "fp16"]
SolverName = Literal["euler", "heun", "multistep", "dopri5", "fitted"]
GridName = Literal["uniform", "karras", "log_sigma", "dyadic"]


@dataclass(frozen=True)
class General:
    task: Annotated[str, Help("set by the recipe")]
    run_dir: Annotated[str | None, Help("default: runs/<recipe>-<hash of your settings>")] = None
    seed: Annotated[int, Help("of the weights and of every draw", least=0, most=2**32 - 1)] = 0
    init_from: Annotated[str | None, Help("a run, model folder or Hugging Face id to fine-tune")] = None
    parametrization: Annotated[Literal["field", "x0", "direct", "edm", "ddpm"], Help("what the network predicts")] = (
        "field"
    )
    weighting: Annotated[Literal["uniform", "min_snr", "smooth", "edm", "x0"], Help("of the residual, by time")] = (
        "uniform"
    )


@dataclass(frozen=True)
class Train:
    steps: Annotated[int | None, Help("the run's length; raise it to go on", least=1)] = None
    minutes: Annotated[float | None, Help("the length instead in minutes, turned once into steps", above=0)] = None
    max_minutes: Annotated[float | None, Help("stop this invocation, resumably", above=0)] = None
    batch_size: Annotated[int, Help("over all processes", least=1)] = 128
    micro_batch: Annotated[int | Literal["auto"] | None, Help("samples a process holds at once, or auto", least=1)] = (
        None
    )
    precision: Annotated[Precision, Help("auto is bf16 where it is native, else fp32")] = "auto"
    compile: Annotated[Literal["auto", "true", "false"], Help("torch.compile; auto is on for CUDA")] = "auto"
    cuda_graph: Annotated[bool, Help("replay each step as one CUDA graph; for one process")] = False
    gradient_checkpointing: Annotated[bool, Help("keep one network call's activations at a time")] = False
    log_every: Annotated[int, Help("steps between lines of the log", least=1)] = 100
    validate_every: Annotated[int, Help("steps between validation losses; 0: at evaluations only", least=0)] = 1000
    diagnose_every: Annotated[int, Help("steps between the unrolling paper's diagnostics; 0: never", least=0)] = 2000
    checkpoint_every: Annotated[int, Help("steps between checkpoints; 0: by time only", least=0)] = 0
    checkpoint_minutes: Annotated[float, Help("the longest time between checkpoints", above=0)] = 10.0
    keep_checkpoints: Annotated[int, Help("older ones are deleted", least=2)] = 2


@dataclass(frozen=True)
class AdamW:
    lr: Annotated[float, Help("peak learning rate; Muon's default follows a U-Net's width", least=0)] = 1e-3
    betas: Annotated[tuple[float, ...], Help("Adam's two", least=0, most=0.99999)] = (0.9, 0.99)
    weight_decay: Annotated[float, Help("of matrices and kernels", least=0)] = 0.0
    warmup: Annotated[int, Help("samples over which the rate rises", least=0)] = 0
    decay: Annotated[float, Help("the last share of the run, over which it falls to 0", least=0, most=1)] = 0.0
    clip: Annotated[float, Help("largest gradient norm; 0: none", least=0)] = 1.0

    def __post_init__(self) -> None:
        if len(self.betas) != 2:
            raise ValueError("betas must be two numbers, such as [0.9,0.99]")


@dataclass(frozen=True)
class Muon(AdamW):
    """Muon for the hidden matrices and kernels, scaled to share its learning rate with AdamW for the rest."""

    momentum: Annotated[float, Help("Muon's", least=0, most=0.9999)] = 0.95
    whitening: Annotated[float, Help("the correlation of neighbours that 3x3 kernels undo", least=0, most=0.9)] = 0.0
    boost: Annotated[float, Help("multiplies lr for AdamW's weights and the time embedding", above=0)] = 1.0

    @classmethod
    def defaults_for(cls, width: int | None) -> dict[str, float]:
        """A power law through the best rates found for U-Nets of width 64 and 256."""
        return {"lr": float(f"{MUON_RATE * (MUON_WIDTH / max(width, MUON_WIDTH)) ** MUON_POWER:.2g}")} if width else {}


@dataclass(frozen=True)
class Unaligned:
    preset: ClassVar[dict[str, Any]] = {}


@dataclass(frozen=True)
class Ema:
    half_life: Annotated[float, Help("in samples; 0 keeps the raw weights", least=0)] = 500_000.0
    ramp: Annotated[float, Help("the half-life is at most this share of the samples seen", above=0)] = 0.05
    others: Annotated[tuple[float, ...], Help("multiples of it, also scored at the end", least=0.01, most=10)] = ()


@dataclass(frozen=True)
class Sampling:
    """How the saved model samples unless it is told otherwise."""

    solver: Annotated[SolverName, Help("the model's default")] = "multistep"
    steps: Annotated[int, Help("the model's default", least=1)] = 20
    grid: Annotated[GridName, Help("how the steps are spaced")] = "uniform"
    guidance: Annotated[float, Help("w of classifier-free guidance; 0: none", least=0)] = 0.0
    precision: Annotated[Precision, Help("auto is bf16 where it is native; a CPU uses that only to score")] = "auto"


@dataclass(frozen=True)
class Eval:
    every: Annotated[int, Help("steps between evaluations; 0 turns them off", least=0)] = 5000
    n: Annotated[int, Help("samples in an evaluation", least=2)] = 2048
    steps: Annotated[int | None, Help("default: the model's own, at most 20 during training", least=1)] = None
    final_multiple: Annotated[int, Help("the final score takes this many times eval.n; 0: none", least=0)] = 1
    final_steps: Annotated[tuple[int, ...], Help("step counts of the final score, if several", least=1)] = ()
