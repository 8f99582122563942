"""Draws the README's chart."""

import math
from html import escape

LABELS, BARS, STEP = 320, 380, 22  # pixels


def chart(ratios: dict[str, float]) -> str:
    least, most = 0.8 * min(1, *ratios.values()), max(1, *ratios.values())

    def x(ratio: float) -> float:
        return LABELS + BARS * math.log(ratio / least) / math.log(most / least)

    height = STEP * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LABELS + BARS + 50} {height}" '
        f'width="{LABELS + BARS + 50}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{x(1):.0f}" y="16">times better than Ray (the line), on a log scale</text>',
    ]
    for row, (title, ratio) in enumerate(ratios.items(), 2):
        y, left, right = row * STEP, *sorted((x(1), x(ratio)))
        parts += [
            f'<text x="{LABELS}" y="{y}" text-anchor="end">{escape(title.replace("`", ""))}</text>',
            f'<rect x="{left:.0f}" y="{y - 13}" width="{right - left:.0f}" height="17" fill="#3b78b0"/>',
            f'<text x="{right + 5:.0f}" y="{y}">{ratio:.1f}</text>',
        ]
    parts.append(f'<path d="M{x(1):.0f} {STEP}V{height - STEP // 2}" stroke="black"/></svg>')
    return "\n".join(parts)
