"""Define the chain of images under a workload, with their tags and Dockerfiles. Nothing here asks an engine."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from pydantic import ValidationError

from orchestrator.builder import prefix
from orchestrator.builder.cache import HASH_LENGTH
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.builder.packages.locks import Lock
from orchestrator.builder.stacks import Stack, Wheels, default_base
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, InputError
from orchestrator.files import value_sha256
from orchestrator.paths import shipped
from orchestrator.schema.environment import is_image_name

STACK_PREFIX = "/opt/stack"
WORKLOAD_PREFIX = "/opt/workload"
LIBRARIES_PREFIX = f"{WORKLOAD_PREFIX}/libraries"
BOOTSTRAP_NOTE = "No registry answered, so the Debian base was made on the build machine with mmdebstrap."


@dataclass(frozen=True)
class BaseImage:
    """The base image that a chain starts from."""

    reference: str
    identity: str
    """What stands for it in hashes: the name of one of orch's own bases, or the content of a user's."""
    note: str | None = None

    @property
    def given(self) -> bool:
        """Return whether the user named this image, with `--base-image` or `--stack-image`."""
        return self.identity != self.reference

    @property
    def bootstrapped(self) -> bool:
        return self.note == BOOTSTRAP_NOTE


@dataclass(frozen=True)
class Image:
    """One image of a chain. Its hash covers its template, its files and every image under it."""

    name: str
    """The tag without the hash."""
    template: str
    parent: Image | BaseImage
    variables: dict[str, Any] = field(default_factory=dict)
    content: object = None

    @cached_property
    def identity(self) -> str:
        inputs = [self.parent.identity, _template_sha256(self.template), self.variables, self.content]
        return value_sha256(inputs)[:HASH_LENGTH]

    @property
    def reference(self) -> str:
        return self.name + self.identity

    def dockerfile(self, parent: str | None = None) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(shipped("images"))
        templates = jinja2.Environment(
            loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
        )
        template = templates.get_template(f"{self.template}.Dockerfile.j2")
        return template.render(parent=parent or self.parent.reference, **self.variables)


@dataclass(frozen=True)
class Recipe:
    """One way to build a workload's image. A stage with nothing to add is the same image as the one before."""

    workload: Workload
    lock: Lock
    stack: Stack
    base_image: BaseImage
    wheels: Wheels | None
    tuned: bool

    @cached_property
    def system(self) -> Image:
        """Return the base image with the stack's Debian packages."""
        variables = {"packages": self.stack.system_packages, "repository": self.stack.apt_repository}
        return Image("orch-system:", "system", self.base_image, variables, self.stack.target.platform)

    @cached_property
    def framework(self) -> Image:
        """Return the stack's image. Its hash omits the arch, so archs with the same wheels share it."""
        if self.wheels is None:
            return self.system
        name = self.wheels.lock or f"{self.stack.framework}-{self.wheels.index}"
        source = " ".join(self.wheels.requirements) or f"images/locks/{self.wheels.lock}.txt"
        variables = {"prefix": STACK_PREFIX, "source": source, "module": self.stack.package}
        return Image(f"orch-stack:{name}-", "wheels", self.system, variables, wheels_sha256(self.wheels))

    @cached_property
    def packages(self) -> Image:
        """Return the stack's image with the workload's Debian packages: the last image under the workload's prefix."""
        if not self.workload.system_packages:
            return self.framework
        variables = {"packages": sorted(set(self.workload.system_packages)), "repository": None}
        return Image("orch-packages:", "packages", self.framework, variables)

    @cached_property
    def libraries(self) -> Image:
        """Return the image with the workload's locked Python libraries."""
        if not self.lock:
            return self.packages
        variables = {"prefix": LIBRARIES_PREFIX, "source": "the workload's lock", "module": None}
        content = libraries_sha256(self.workload, self.lock)
        return Image("orch-libraries:", "wheels", self.packages, variables, content)

    @cached_property
    def harness(self) -> Image:
        """Return the image with orch's harness, compiled by the image's own Python."""
        return Image(
            "orch-harness:", "harness", self.libraries, content=[prefix.LAYOUT, prefix.harness_sha256()]
        )

    @cached_property
    def final(self) -> Image:
        """Return the image that launches run in, with the workload's code."""
        name = f"orch/{self.workload.name.lower()}:{self.stack.name}-"
        content = [prefix.prefix_sha256(self.workload), self.stack.name, self.tuned, self.notes]
        return Image(name, "workload", self.harness, content=content)

    @property
    def chain(self) -> list[Image]:
        """Return the distinct images of the recipe, in the order of building."""
        stages = (self.system, self.framework, self.packages, self.libraries, self.harness, self.final)
        return list({image.reference: image for image in stages}.values())

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            filter(None, [self.base_image.note, self.wheels.note if self.wheels else None, self.lock.note])
        )

    def checked_manifest(self, manifest_text: str, image: StoredImage) -> prefix.PrefixManifest:
        """Return an image's manifest, or raise BuildError if it contradicts the tag, which anyone can set."""
        reference, target = self.final.reference, self.stack.target
        remedy = "Remove that tag, and orch will build the right image."
        try:
            manifest = prefix.PrefixManifest.model_validate_json(manifest_text)
        except ValidationError:
            raise BuildError(f"{reference} is not an image that orch built.", remedy) from None
        built_for, wanted = f"{manifest.arch} on {image.platform}", f"{target.arch} on {target.platform}"
        if built_for != wanted:
            raise BuildError(f"{reference} was built for {built_for}, not for {wanted}.", remedy)
        if manifest.content_hash != self.final.identity:
            raise BuildError(f"{reference} is really {manifest.reference}.", remedy)
        return manifest


def default_bases(stack: Stack) -> list[BaseImage]:
    """Return the stack's base from a registry and, where it is Debian, the same made locally."""
    pulled = BaseImage(stack.base, stack.base)
    if stack.base != default_base():
        return [pulled]
    made = f"orch-base:{debian_suite()}-{stack.target.platform.removeprefix('linux/')}"
    return [pulled, BaseImage(made, made, BOOTSTRAP_NOTE)]


def debian_suite() -> str:
    """Return the Debian release in the default base image's tag."""
    return re.split("[:@-]", default_base())[1]


def in_registry(reference: str, registry: str) -> str:
    """Return the name that one of orch's images has in a registry."""
    return f"{registry.rstrip('/')}/{reference.removeprefix('orch/')}"


def checked_reference(option: str, reference: str) -> str:
    """Return an option's image name, or raise InputError if it is malformed or holds a password."""
    if not is_image_name(reference):
        raise InputError(
            f"{option} takes a name such as registry.example.org/team/name, with no scheme and no password.",
            "For a private registry, run `docker login` first.",
        )
    return reference


@cache
def wheels_sha256(wheels: Wheels) -> str:
    pins = Lock.read(wheels.lock_file).sha256 if wheels.lock_file else wheels.requirements
    conda = [wheels.conda.lock_file.read_text(), wheels.conda.programs] if wheels.conda else []
    return value_sha256([prefix.LAYOUT, pins, *conda])


def libraries_sha256(workload: Workload, lock: Lock) -> str:
    """Return the hash of a workload's libraries. It covers the code if a package is installed from it."""
    return value_sha256([prefix.LAYOUT, lock.sha256, workload.code_sha256 if lock.local else None])


@cache
def _template_sha256(name: str) -> str:
    text = (shipped("images") / f"{name}.Dockerfile.j2").read_text()
    instructions = [line for line in text.splitlines() if not line.startswith("#")]
    return value_sha256([instructions, *map(_template_sha256, re.findall(r'include "(\w+)\.', text))])
