"""Model APIs behind one metered, cached interface. The gateway is in `forge.providers.gateway`."""

from forge.providers.meter import Budget, Usage
from forge.providers.models import Models
from forge.providers.reply import Reply

__all__ = ["Budget", "Models", "Reply", "Usage"]
