"""The released headers' declarations and symbols remain, and the released programs still run."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import RELEASE, TODAY, WORK, fail_on, run

OLD = RELEASE / "bindings/c"
PREFIX = WORK / "prefix"
LIBRARY = ["-pthread", f"-L{PREFIX}/lib", "-lopscope", f"-Wl,-rpath,{PREFIX}/lib"]
FUNCTION = re.compile(r"^(?:static inline )?(\w[\w ]*[ *])(\w+)\(([^)]*)\)(?:;| \{)", re.M)


def header(name: str) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", (OLD / "include" / name).read_text(), flags=re.S)


def assertion(condition: str, subject: str) -> str:
    return f'_Static_assert({condition}, "{subject} differs from the release");'


def same_type(expression: str, type_name: str) -> str:
    return f"__builtin_types_compatible_p(__typeof__({expression}), {type_name})"


def declarations(text: str) -> Iterator[str]:
    """C that compiles after another header only if that one declares what this text does."""
    for name, value in re.findall(r"^#define (\w+) +(\S.*)", text, re.M):
        yield assertion(f"({name}) == ({value})", name)
    for type_name, name in re.findall(r"^typedef ([\w ]+[ *])(\w+);", text, re.M):
        yield assertion(same_type(name, type_name), name)
    for tag, body, name in re.findall(r"^typedef struct (\w+) \{([^}]*)\} (\w+);", text, re.M):
        old = f"struct released_{tag}"
        yield f"{old} {{{body}}};"
        yield assertion(same_type(name, f"struct {tag}"), name)
        yield assertion(f"sizeof({name}) == sizeof({old})", f"the size of {name}")
        for type_name, field in re.findall(r"(\w[\w ]*[ *])(\w+);", body):
            yield assertion(same_type(f"(({name} *)0)->{field}", type_name), f"{name}.{field}")
            yield assertion(f"offsetof({name}, {field}) == offsetof({old}, {field})", field)
    for result, name, parameters in FUNCTION.findall(text):
        yield assertion(same_type(name, f"{result}({parameters})"), name)


def check_headers() -> None:
    for name in sorted(it.name for it in OLD.glob("include/*.h")):
        lines = list(declarations(header(name)))
        source = WORK / "declarations.c"
        source.write_text("\n".join([f"#include <{name}>", "#include <stddef.h>", *lines]))
        run("cc", "-std=c11", "-fsyntax-only", f"-I{PREFIX}/include", source)
        print(f"{name}: {len(lines)} assertions hold")
    # Names that end in an underscore are the header's own.
    macros = dict(re.findall(r"^#define (\w+[^_])\(([^)]*)\)", header("opscope.hpp"), re.M))
    uses = [name + "(" + re.sub(r"\w+", '"x"', it) + ");" for name, it in macros.items()]
    source = WORK / "macros.cpp"
    source.write_text("\n".join(["#include <opscope.hpp>", "void uses() {", *uses, "}"]))
    for switch in ("-UOPSCOPE_OFF", "-DOPSCOPE_OFF"):
        run("c++", "-std=c++11", "-fsyntax-only", switch, f"-I{PREFIX}/include", source)
    print(f"opscope.hpp: {len(uses)} macros compile")


def check_symbols() -> None:
    # cbindgen wrote this header from the library's exports, so it lists them all.
    released = {name for _, name, _ in FUNCTION.findall(header("opscope.h"))}
    for library, option in (("libopscope.so", "--dynamic"), ("libopscope.a", "--extern-only")):
        exported = re.findall(r" T (\w+)$", run("nm", option, PREFIX / "lib" / library), re.M)
        fail_on([f"{library} no longer exports {it}" for it in sorted(released - set(exported))])
    print(f"{len(released)} symbols are exported")


def check_programs() -> None:
    """The released headers stand for a program that was built then, and today's for a rebuild."""
    sources = sorted([*OLD.glob("examples/*.c*"), *OLD.glob("tests/*.c*")])
    for source in sources:
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++11"]
        # The C++ programs start no recording of their own.
        report = "report.json" if source.suffix == ".cpp" else ""
        for headers in (OLD / "include", PREFIX / "include"):
            program = WORK / source.stem
            run(*compiler, "-Wall", "-Werror", f"-I{headers}", source, *LIBRARY, "-o", program)
            with tempfile.TemporaryDirectory() as folder:
                run(program, folder=Path(folder), OPSCOPE_REPORT=report)
    print(f"{len(sources)} released programs run")


run(TODAY / "bindings/c/install", PREFIX, "--profile", "dev", "--features", "as-wheel")
check_headers()
check_symbols()
check_programs()
