"""The files that a Python provider is made of."""

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.provider import ProviderConfig
from forge.workspace.sources import Source


def provider_code(name: str, config: ProviderConfig, source: Source) -> Files:
    found = [source([path]) for path in config.code]
    for path, files in zip(config.code, found, strict=True):
        if not files or config.code[0] not in found[0]:
            raise ForgeError(
                Code.VALIDATION,
                f"The provider '{name}' names '{path}', and there is no such file.",
                hint="Give its path from the workspace's root, in .pulsing/forge.toml.",
            )
    return {path: file for files in found for path, file in files.items()}
