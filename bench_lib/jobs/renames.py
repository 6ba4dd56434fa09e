"""Which models of a suite are older ones under another name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping

from bench_lib.jobs.resolve import ResolvedModel
from bench_lib.models.files import ModelFile
from bench_lib.models.graph import read_signature

Trait = Callable[[ModelFile], Hashable]

# The surest first.
TRAITS: tuple[Trait, ...] = (
    lambda file: file.sha256,
    lambda file: file.path.name,
    lambda file: (
        tuple(each.name for each in read_signature(file.path)) if file.format == "onnx" else file.sha256
    ),
)


def find_renames(olds: Mapping[str, ResolvedModel], news: Mapping[str, ResolvedModel]) -> dict[str, str]:
    """The new name by the old. Of the models that only one side has, just one on each side must have the trait."""
    renames: dict[str, str] = {}
    for trait in TRAITS:
        gone = _names_by(trait, (olds[name] for name in olds if name not in news and name not in renames))
        come = _names_by(trait, (news[n] for n in news if n not in olds and n not in renames.values()))
        renames |= {gone[key][0]: come[key][0] for key in gone if len(gone[key]) == len(come[key]) == 1}
    return renames


def _names_by(trait: Trait, models: Iterable[ResolvedModel]) -> dict[Hashable, list[str]]:
    """Variants share their file, and so are told apart by what they vary."""
    names: dict[Hashable, list[str]] = defaultdict(list)
    for model in models:
        spec = model.spec
        own = trait(model.origin) if isinstance(model.origin, ModelFile) else spec.source
        names[own, spec.precision, spec.mix_shapes, frozenset(spec.shapes.items())].append(spec.name)
    return names
