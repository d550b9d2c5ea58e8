"""Exporters that turn a Fluid model into something that needs no Paddle."""
