"""The commands that try a patch. They repeat the user's options, since `apply` converges."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from vllm_patchkit.model.options import Options, StrPath


@dataclass(frozen=True)
class Commands:
    status: str
    apply: str
    apply_without_manifest: str


def commands_for(patch_id: str, options: Options) -> Commands:
    place = [
        *_flagged("--target", [options.target]),
        *_flagged("--catalog", options.catalogs),
        *["--no-builtin-catalog"] * (not options.builtin_catalog),
    ]
    alone = _flagged("--patch", [*options.patches, *options.with_patches, patch_id])
    chosen = alone if options.patches else _beside_manifest(patch_id, options)
    return Commands(
        status=shlex.join(["vllm-patchkit", "status", *place, *chosen]),
        apply=shlex.join(["vllm-patchkit", "apply", *place, *chosen]),
        apply_without_manifest=shlex.join(["vllm-patchkit", "apply", *place, *alone]),
    )


def _beside_manifest(patch_id: str, options: Options) -> list[str]:
    return [
        *_flagged("--image", [options.image]),
        *_flagged("--arch", [options.arch]),
        *_flagged("--manifest", [options.manifest]),
        *_flagged("--profile", options.profiles),
        *_flagged("--without", [name for name in options.without_patches if name != patch_id]),
        *_flagged("--with", [*options.with_patches, patch_id]),
    ]


def _flagged(flag: str, values: Iterable[StrPath | None]) -> list[str]:
    return [word for value in dict.fromkeys(values) if value for word in (flag, os.fspath(value))]
