"""Turns rustdoc's JSON into Rust code that uses every public item as it was declared.

The compiler then judges whether another version of the crates is compatible. It follows re-exports
into other crates and compares the types in signatures, and cargo-semver-checks does neither.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

FORMAT_VERSION = 57
INTEGERS = [sign + size for sign in "iu" for size in ("8", "16", "32", "64", "128", "size")]
NUMBERS = [*INTEGERS, "f32", "f64"]
POINTERS = ["&str", "&mut str", "Box<str>", "std::rc::Rc<str>", "std::sync::Arc<str>"]
# A program cannot name these traits, and rustdoc omits their implementations. A function that takes
# one is therefore called with each type that implemented it.
SEALED = {
    "Quantity": [*NUMBERS, "&'static u64"],
    "Argument": [*NUMBERS, "bool", "str", "String", "std::borrow::Cow<str>", *POINTERS],
}
# Stable Rust cannot use the first three as bounds, and a `Drop` bound says nothing about a type.
NOT_BOUNDS = {"Freeze", "StructuralPartialEq", "UnsafeUnpin", "Drop"}


class NoPublicPathError(Exception):
    """A declaration mentions an item that a program cannot name."""


def split(tagged: Json | str) -> tuple[str, Any]:
    """The name and the content of an enum's variant, as serde writes it."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


def exactly(expression: str) -> str:
    """The body of a function that returns a 1-tuple, whose content is then not coerced."""
    return f"let it = ({expression},); it"


class Crate:
    """One crate's JSON. `public` maps defining paths to public ones, for all the crates."""

    def __init__(self, document: Json, public: dict[str, str]) -> None:
        if document["format_version"] != FORMAT_VERSION:
            raise SystemExit(f"{__file__} reads only version {FORMAT_VERSION} of rustdoc's JSON")
        self.document, self.public = document, public
        root = self.item(document["root"])
        self.exports = list(self.walk(root, root["name"]))
        for path, item in self.exports:
            if item and str(item["id"]) in document["paths"]:
                public.setdefault("::".join(self.defining_path(item["id"])), path)
        # What `Self`, an elided lifetime and a sealed trait stand for in the text being written.
        self.self_type, self.elided, self.sample = "Self", "'_", ""
        self.sealed_parameters: list[str] = []

    def item(self, number: int) -> Json:
        found: Json = self.document["index"][str(number)]
        return found

    def defining_path(self, number: int) -> list[str]:
        return list(self.document["paths"][str(number)]["path"])

    def walk(self, module: Json, prefix: str) -> Iterator[tuple[str, Json | None]]:
        """Every public path under a module, with its item unless another crate defines that."""
        for child in map(self.item, module["inner"]["module"]["items"]):
            name, target = child["name"], child
            if use := child["inner"].get("use"):
                name, target = use["name"], self.document["index"].get(str(use["id"]))
                if use["is_glob"]:
                    yield from self.walk(target, prefix)
                    continue
            yield f"{prefix}::{name}", target
            if target and "module" in target["inner"]:
                yield from self.walk(target, f"{prefix}::{name}")

    def path(self, path: Json, constraints: Iterable[str] = ()) -> str:
        parts = self.defining_path(path["id"])
        name = self.public.get("::".join(parts))
        if not name and parts[0].startswith("opscope"):
            raise NoPublicPathError("::".join(parts))
        if not name:
            # Other crates export these items from the outermost module of their defining path.
            crate = {"core": "std", "alloc": "std", "serde_core": "serde"}.get(parts[0], parts[0])
            name = "::".join([crate, *parts[1:-1][:1], parts[-1]])
        kind, given = split(path["args"] or {"angle_bracketed": {"args": [], "constraints": []}})
        if kind == "parenthesized":
            inputs = ", ".join(map(self.type, given["inputs"]))
            return f"{name}({inputs}) -> {self.type(given['output'])}"
        arguments = [
            self.lifetime(value) if kind == "lifetime" else self.type(value)
            for kind, value in map(split, given["args"])
        ]
        for it in given["constraints"]:
            arguments.append(f"{it['name']} = {self.type(it['binding']['equality']['type'])}")
        return name + angled([*arguments, *constraints])

    def lifetime(self, name: str | None) -> str:
        return self.elided if name in (None, "'_") else str(name)

    def type(self, tagged: Json | None) -> str:
        kind, it = split(tagged or {"tuple": []})
        match kind:
            case "resolved_path":
                return self.path(it)
            case "generic" if it in self.sealed_parameters:
                return self.sample
            case "generic":
                return self.self_type if it == "Self" else str(it)
            case "primitive":
                return "!" if it == "never" else str(it)
            case "tuple":
                return "(" + "".join(f"{self.type(part)}," for part in it) + ")"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "borrowed_ref":
                mutable = "mut " * it["is_mutable"]
                return f"&{self.lifetime(it['lifetime'])} {mutable}{self.type(it['type'])}"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "impl_trait":
                return self.sample if self.samples(it) else f"(impl {self.bounds(it)})"
            case "dyn_trait":
                traits = [self.path(each["trait"]) for each in it["traits"]]
                return f"(dyn {' + '.join(filter(None, [*traits, it['lifetime']]))})"
            case "function_pointer":
                inputs = ", ".join(self.type(each) for _, each in it["sig"]["inputs"])
                return f"fn({inputs}) -> {self.type(it['sig']['output'])}"
            case "qualified_path":
                return f"<{self.type(it['self_type'])} as {self.path(it['trait'])}>::{it['name']}"
        raise NotImplementedError(f"a type of the kind {kind}")

    def samples(self, declaration: Any) -> list[str]:
        """The types to try for the sealed trait that a declaration mentions, if it has one."""
        if isinstance(declaration, dict):
            if bound := declaration.get("trait_bound"):
                return SEALED.get(self.defining_path(bound["trait"]["id"])[-1], [])
            declaration = list(declaration.values())
        parts = declaration if isinstance(declaration, list) else []
        return next(filter(None, map(self.samples, parts)), [])

    def bounds(self, bounds: list[Json]) -> str:
        texts = []
        for kind, it in map(split, bounds):
            if kind == "trait_bound":
                maybe = "?" * (it["modifier"] == "maybe")
                texts.append(self.binder(it) + maybe + self.path(it["trait"]))
            elif kind == "use":
                texts.append(f"use<{', '.join(split(each)[1] for each in it)}>")
            else:
                texts.append(it)
        return " + ".join(texts)

    @staticmethod
    def binder(owner: Json) -> str:
        names = angled(it["name"] for it in owner["generic_params"])
        return names and f"for{names} "

    def generics(self, *all_generics: Json) -> tuple[list[str], list[str], list[str]]:
        """The lifetimes, the type parameters and the predicates, without `impl Trait` arguments."""
        lifetimes, types, predicates = [], [], []
        for generics in all_generics:
            for parameter in generics["params"]:
                name, (kind, it) = parameter["name"], split(parameter["kind"])
                if kind == "lifetime":
                    lifetimes.append(name)
                    predicates += [f"{name}: {other}" for other in it["outlives"]]
                elif not it["is_synthetic"] and name not in self.sealed_parameters:
                    types.append(name)
                    predicates += [f"{name}: {self.bounds([each])}" for each in it["bounds"]]
            for kind, it in map(split, generics["where_predicates"]):
                if kind == "lifetime_predicate":
                    predicates.append(f"{it['lifetime']}: {' + '.join(it['outlives'])}")
                else:
                    subject = self.binder(it) + self.type(it["type"])
                    predicates.append(f"{subject}: {self.bounds(it['bounds'])}")
        return lifetimes, types, predicates

    def check(self, generics: list[Json], signature: str, body: str, prefix: str = "") -> str:
        """A function in a scope of its own, on one line so that an error shows all of it."""
        lifetimes, types, predicates = self.generics(*generics)
        parameters = angled([*lifetimes, *["'this"] * ("'this" in signature), *types])
        where = f" where {', '.join(predicates)}" * bool(predicates)
        return f"const _: () = {{ {prefix}fn check{parameters}{signature}{where} {{ {body} }} }};"

    def calls(self, callee: str, function: Json, *outer: Json) -> Iterator[str]:
        inputs, header = function["sig"]["inputs"], function["header"]
        _, types, _ = self.generics(function["generics"])
        arguments = ", ".join(f"a{n}" for n in range(len(inputs)))
        call = f"{callee}{'::' * bool(types)}{angled(types)}({arguments})"
        call += ".await" * header["is_async"]
        prefix = "".join(f"{it} " for it in ("const", "async", "unsafe") if header[f"is_{it}"])
        for sample in self.samples(inputs) or [""]:
            self.sample = sample
            texts = [self.type(each) for _, each in inputs]
            # The check is a free function, so it has to name the lifetime that `&self` lends.
            if inputs and inputs[0][0] == "self" and texts[0].startswith("&'_ "):
                texts[0], self.elided = texts[0].replace("'_", "'this", 1), "'this"
            output, self.elided = self.type(function["sig"]["output"]), "'_"
            parameters = ", ".join(f"a{n}: {text}" for n, text in enumerate(texts))
            signature = f"({parameters}) -> ({output},)"
            yield self.check([*outer, function["generics"]], signature, exactly(call), prefix)

    def fields(self, path: str, item: Json, shape: Json | str, generics: Json) -> Iterator[str]:
        """Reads each field of a struct or a variant, and builds it if the release allowed that."""
        kind, it = split(shape)
        numbers = it if kind == "tuple" else it["fields"] if it else []
        shown = [self.item(number) for number in numbers if number is not None]
        types = {field["name"]: self.type(field["inner"]["struct_field"]) for field in shown}
        for name, text in types.items():
            body = f"let {path} {{ {name}: field, .. }} = it else {{ panic!() }}; "
            signature = f"(it: &'this {self.self_type}) -> (&'this {text},)"
            yield self.check([generics], signature, body + exactly("field"))
        if "variant" in item["inner"]:
            yield self.check(
                [generics], f"(it: {self.self_type})", f"matches!(it, {path} {{ .. }});"
            )
        is_partial = None in numbers or (isinstance(it, dict) and it["has_stripped_fields"])
        if not is_partial and "non_exhaustive" not in item["attrs"]:
            parameters = ", ".join(f"a_{name}: {text}" for name, text in types.items())
            if kind == "tuple":
                path += f"({', '.join(f'a_{name}' for name in types)})"
            elif it:
                path += f" {{ {', '.join(f'{name}: a_{name}' for name in types)} }}"
            yield self.check([generics], f"({parameters}) -> {self.self_type}", path)

    def variants(self, path: str, item: Json, enum: Json) -> Iterator[str]:
        variants = list(map(self.item, enum["variants"]))
        has_numbers = not enum["has_stripped_variants"] and all(
            it["inner"]["variant"]["kind"] == "plain" for it in variants
        )
        number = 0
        for variant in variants:
            name, inner = f"{path}::{variant['name']}", variant["inner"]["variant"]
            yield from self.fields(name, variant, inner["kind"], enum["generics"])
            if has_numbers:
                number = int(inner["discriminant"]["value"]) if inner["discriminant"] else number
                yield f"const _: () = assert!({name} as i128 == {number});"
                number += 1
        if not enum["has_stripped_variants"] and "non_exhaustive" not in item["attrs"]:
            arms = " ".join(f"{path}::{it['name']} {{ .. }} => {{}}" for it in variants)
            yield self.check(
                [enum["generics"]], f"(it: {self.self_type})", f"match it {{ {arms} }}"
            )

    def trait(self, path: str, trait: Json) -> Iterator[str]:
        """Calls a trait's methods, and implements it unless a private supertrait seals it."""
        methods = {it["name"]: it["inner"]["function"] for it in map(self.item, trait["items"])}
        if not trait["is_dyn_compatible"]:
            raise NotImplementedError(f"{path} has no trait object to call methods on")
        yield self.check([], f"(_: &dyn {path})", "")
        self.self_type = "Self"
        supertraits = []
        for bound in trait["bounds"]:
            with suppress(NoPublicPathError):
                supertraits.append(self.bounds([bound]))
        for bound in supertraits:
            yield self.check([], f"(it: impl {path}) -> impl {bound}", "it")
        if len(supertraits) == len(trait["bounds"]):
            required = {name: it for name, it in methods.items() if not it["has_body"]}
            for chosen in (required, methods):
                body = " ".join(self.method(name, it) for name, it in chosen.items())
                yield f"const _: () = {{ struct Own; impl {path} for Own {{ {body} }} }};"
        self.self_type = f"(dyn {path})"
        for name, method in methods.items():
            yield from self.calls(f"<{self.self_type} as {path}>::{name}", method)

    def method(self, name: str, function: Json) -> str:
        lifetimes, types, predicates = self.generics(function["generics"])
        inputs = ", ".join(f"{it}: {self.type(each)}" for it, each in function["sig"]["inputs"])
        signature = (
            f"{angled(lifetimes + types)}({inputs}) -> {self.type(function['sig']['output'])}"
        )
        return f"fn {name}{signature} where {', '.join(predicates)} {{ panic!() }}"

    def public_generics(self, impl: Json) -> Json:
        """pin-project-lite states `Unpin` in terms of a private type, so this restates it."""
        generics: Json = impl["generics"]
        if "PinnedFieldsOf" not in str(generics["where_predicates"]):
            return generics
        bounds = [{"trait_bound": {"trait": impl["trait"], "generic_params": [], "modifier": ""}}]
        predicates = [
            {"bound_predicate": {"type": it["type"], "bounds": bounds, "generic_params": []}}
            for it in impl["for"]["resolved_path"]["args"]["angle_bracketed"]["args"]
        ]
        return generics | {"where_predicates": predicates}

    def implementation(self, impl: Json) -> Iterator[str]:
        trait = impl["trait"]
        if impl["blanket_impl"] or impl["is_negative"]:
            return
        if trait and self.defining_path(trait["id"])[-1] in NOT_BOUNDS:
            return
        members = list(map(self.item, impl["items"]))
        try:
            self.self_type = self.type(impl["for"])
            if trait:
                self.path(trait)
        except NoPublicPathError:
            # A program cannot depend on the implementation of a hidden trait, or for a hidden type.
            return
        if trait:
            associated = [
                f"{it['name']} = {self.type(it['inner']['assoc_type']['type'])}"
                for it in members
                if "assoc_type" in it["inner"]
            ]
            generics = self.public_generics(impl)
            parameters = generics["params"]
            self.sealed_parameters = [it["name"] for it in parameters if self.samples(it)]
            for sample in self.samples(parameters) or [""]:
                self.sample = sample
                bound = self.path(trait, associated)
                signature = f"(it: Box<{self.self_type}>) -> Box<impl {bound} + ?Sized>"
                yield self.check([generics], signature, "it")
            self.sealed_parameters = []
            return
        for member in members:
            name, (kind, it) = f"<{self.self_type}>::{member['name']}", split(member["inner"])
            if kind == "function":
                yield from self.calls(name, it, impl["generics"])
            else:
                yield self.check([impl["generics"]], f"() -> {self.type(it['type'])}", name)

    def uses(self) -> Iterator[str]:
        for path, item in self.exports:
            yield f"use {path} as _;"
            if not item:
                continue
            kind, it = split(item["inner"])
            if kind in ("struct", "enum", "type_alias"):
                self.self_type = path + angled(each["name"] for each in it["generics"]["params"])
            if kind == "function":
                yield from self.calls(path, it)
            elif kind == "struct":
                yield from self.fields(path, item, it["kind"], it["generics"])
            elif kind == "enum":
                yield from self.variants(path, item, it)
            elif kind == "trait":
                yield from self.trait(path, it)
            elif kind == "constant":
                yield f"const _: {self.type(it['type'])} = {path};"
            elif kind == "type_alias":
                signature = f"(it: {self.self_type}) -> ({self.type(it['type'])},)"
                yield self.check([it["generics"]], signature, exactly("it"))
            elif kind not in ("module", "macro", "proc_macro"):
                raise NotImplementedError(f"{path} is of the kind {kind}")
        for item in self.document["index"].values():
            if item["crate_id"] == 0 and "impl" in item["inner"]:
                yield from self.implementation(item["inner"]["impl"])


def program(documents: list[Json]) -> list[str]:
    """The lines of a library that compiles if the documented items can still be used."""
    public: dict[str, str] = {}
    crates = [Crate(document, public) for document in documents]
    return sorted({line for crate in crates for line in crate.uses()})
