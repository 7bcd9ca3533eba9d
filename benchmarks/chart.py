"""A bar chart of ratios, as SVG that reads in light and dark."""

from html import escape

WIDTH, LEFT, ROW = 860, 470, 30
STYLE = (
    "text{font:14px system-ui,sans-serif;fill:#1f2430}rect{fill:#5560d6}line{stroke:#8a91a0}"
    "@media(prefers-color-scheme:dark){text{fill:#dfe3ec}rect{fill:#8590f5}}"
)


def bars(ratios: dict[str, float]) -> str:
    unit, height = (WIDTH - LEFT - 60) / max(ratios.values()), ROW * (len(ratios) + 1)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"><style>{STYLE}</style>']
    for row, (label, ratio) in enumerate(ratios.items()):
        top, length = row * ROW + 6, ratio * unit
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="19" rx="2"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{top + 14}">{ratio:.1f}&#215;</text>',
        ]
    level = f"{LEFT + unit:.0f}"
    parts += [
        f'<line x1="{level}" x2="{level}" y1="0" y2="{height - 24}" stroke-dasharray="3"/>',
        f'<text x="{level}" y="{height - 8}" text-anchor="middle">the peer</text></svg>\n',
    ]
    return "\n".join(parts)
