"""Translate a little PTX into CUDA C, so that the stand-in runs the gate's own instructions."""

import re

TYPES = {"u32": "unsigned", "u64": "unsigned long long", "pred": "bool"}
OPERATORS = {"add": "+", "sub": "-", "eq": "==", "ne": "!=", "lt": "<", "ge": ">="}
TRANSLATIONS = {
    r"\.reg \.(\w+) (.+)": lambda kind, names: f"{TYPES[kind]} {names}",
    r"ld\.param\.\w+ (\w+), \[(\w+)\]": lambda target, name: f"{target} = {name}",
    r"mov\.u64 (\w+), %globaltimer": lambda target: f"{target} = standin::globaltimer()",
    r"(?:mov|cvta\.to\.global)\.\w+ (\w+), (\w+)": lambda target, value: f"{target} = {value}",
    r"ld\.volatile\.global\.(\w+) (\w+), \[(.+)\]": (
        lambda kind, target, address: f"{target} = *(volatile {TYPES[kind]} *)({address})"
    ),
    r"st\.volatile\.global\.(\w+) \[(.+)\], (\w+)": (
        lambda kind, address, value: f"*(volatile {TYPES[kind]} *)({address}) = {value}"
    ),
    r"(?:setp\.)?(add|sub|eq|ne|lt|ge)\.u\d+ (\w+), (\w+), (\w+)": (
        lambda operator, target, left, right: f"{target} = {left} {OPERATORS[operator]} {right}"
    ),
    r"bra (\w+)": lambda label: f"goto {label}",
    r"membar\.sys": lambda: "__sync_synchronize()",
    r"ret": lambda: "return",
}


def to_cuda_c(ptx):
    entries = re.findall(r"\.entry (\w+)\((.*?)\)\s*\{(.*?)\}", re.sub(r"//.*", "", ptx), re.DOTALL)
    return "\n".join(_entry(*entry) for entry in entries)


def _entry(name, parameters, body):
    declared = [f"{TYPES[kind]} {name}" for kind, name in re.findall(r"\.param \.(\w+) (\w+)", parameters)]
    statements = [_statement(" ".join(text.split())) for text in body.split(";") if text.strip()]
    return f'extern "C" __global__ void {name}({", ".join(declared)}) {{\n{"".join(statements)}}}'


def _statement(text):
    label, guard, instruction = re.fullmatch(r"(\w+: )?(?:@(!?\w+) )?(.*)", text).groups("")
    for pattern, translate in TRANSLATIONS.items():
        if match := re.fullmatch(pattern, instruction):
            condition = f"if ({guard}) " if guard else ""
            return f"{label}{condition}{translate(*match.groups())};\n"
    raise NotImplementedError(f"the stand-in does not know this PTX: {text}")
