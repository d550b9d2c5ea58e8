"""A bar chart of speed ratios, as SVG."""

LEFT, ROW, WIDTH = 220, 24, 400


def bars(ratios):
    """Bars for {case: ratio}: green where fluidjax is ahead, and orange where it is behind."""
    scale, bottom = WIDTH / max(1, *ratios.values()), ROW * (len(ratios) + 1.5)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="18">Speed relative to the fastest Paddle (dashed: equal)</text>',
    ]
    for index, (case, ratio) in enumerate(ratios.items()):
        top, length = ROW * (index + 1.25), ratio * scale
        colour = "#2a9d6f" if ratio >= 1 else "#e07b39"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{case}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + 6}" y="{top + 14}" fill="white">{ratio:.2f}x</text>',
        ]
    level = f"{LEFT + scale:.0f}"
    parts.append(f'<path d="M{level} {ROW}V{bottom}" stroke="black" stroke-dasharray="4"/>')
    size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 6}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
