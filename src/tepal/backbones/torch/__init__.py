"""Load, run and convert networks with torch. This package needs the torch extra."""
