from pathlib import Path

# A template with tools and reasoning.
TEMPLATE = Path(__file__).with_name("hermes.jinja")
