"""Settings as they are written: recipes, presets, the user's own files and `key=value` arguments."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from imgflow.config.choices import CHOICES
from imgflow.errors import UserError, suggest

Settings = dict[str, Any]  # flat, with dotted keys; a choice's own key is `<section>.name`
ROOT = Path(str(files("imgflow.configs"))).resolve()


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{key}.")
        else:
            flat[f"{key}.name" if key in CHOICES else key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = list(value) if isinstance(value, tuple) else value
    return tree


def shown(key: str) -> str:
    """A key as users type it."""
    return key.removesuffix(".name")


def without_folder(value: Any) -> Any:
    """A value as others may see it, with no path of this machine."""
    is_path = isinstance(value, str) and (Path(value).is_absolute() or value.startswith("~"))
    return Path(value).name if is_path else value


def names_in(group: str) -> list[str]:
    return sorted(path.stem for path in (ROOT / group).glob("[!_]*.yaml"))


@cache
def shipped(name: str) -> Mapping[str, Any]:
    """A recipe that comes with imgflow, composed by Hydra with those that it builds on."""
    if name not in names_in("recipe"):
        raise UserError(f"recipe={name} is not known. {suggest(name, names_in('recipe'))}")
    # The caller may be a Hydra application itself.
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None
    try:
        with initialize_config_dir(str(ROOT / "recipe"), version_base=None):
            tree = OmegaConf.to_container(compose(name))
    finally:
        GlobalHydra.instance().hydra = callers
    assert isinstance(tree, dict)
    return flatten(tree)


class _AsTyped(yaml.SafeLoader):
    """Numbers stay text until their type is known, as on the command line. No key may replace another."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"the key {key} stands twice")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    yaml.add_constructor(f"tag:yaml.org,2002:{_tag}", _AsTyped.construct_yaml_str, _AsTyped)


def read_yaml(path: Path, loader: type[yaml.SafeLoader] = _AsTyped) -> dict[str, Any]:
    try:
        tree = yaml.load(path.read_bytes(), loader)
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold lines of `key: value`.")
    return tree


def is_file_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def base_and_settings(recipe: str) -> tuple[str, Settings]:
    """The shipped recipe that `recipe` is or builds on, and what the user's file sets on top of it."""
    if not is_file_name(recipe):
        return recipe, {}
    tree = read_yaml(Path(recipe).expanduser())
    defaults = tree.pop("defaults", None) or []
    bases = [str(name) for name in (defaults if isinstance(defaults, list) else [defaults]) if name != "_self_"]
    bases += [str(tree.pop("recipe"))] if "recipe" in tree else []
    if len(bases) != 1:
        raise UserError(f"{recipe} must name the one recipe that it builds on, in a line such as `recipe: images`.")
    return bases[0], flatten(tree)


def parse_arguments(arguments: Iterable[str]) -> Settings:
    """`key=value` words. Values stay text until their type is known."""
    settings: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key:
            raise UserError(f"{argument} is not of the form key=value.")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        settings[key.lstrip("+")] = value[1:-1] if quoted else value
    return flatten(settings)


def swept(value: Any) -> list[Any]:
    """The values that `a,b` or `range(3)` stands for in Hydra's grammar. A path that exists is only itself."""
    if not isinstance(value, str) or Path(value).exists():
        return [value]
    try:
        override = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return list(value.split(","))
    if not override.is_sweep_override():
        return [value]
    if not override.is_discrete_sweep():
        raise UserError(f"{value} is not a list of values. Write a,b,c or range(3).")
    return [text.strip("'\"") for text in override.sweep_string_iterator()]
