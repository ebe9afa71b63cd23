"""The chart in docs/running/performance.md: a panel of bars for each comparison that was run."""

US, PEER, FLOOR = "#2563eb", "#9ca3af", "#d1d5db"
_TIMES = [
    ("kubectl drain", "kubectl, seconds", PEER),
    ("Caretaker", "caretaker, seconds", US),
    ("floor", "floor, seconds", FLOOR),
]
_MEMORY = [
    ("client library's models", "the client library's models, kB a pod", PEER),
    ("kube-scheduler", "kube-scheduler, kB a pod", PEER),
    ("Caretaker", "caretaker, kB a pod", US),
]
WIDTH, LEFT, LONGEST, LINE = 720, 180, 440, 22


def draw(rows):
    shapes, y = [], 8
    for row in rows:
        for bars, unit in ((_TIMES, "s"), (_MEMORY, "kB a pod")):
            values = [
                (label, row.median(name), colour) for label, name, colour in bars if name in row.figures
            ]
            if len(values) == len(bars):
                shapes.append(f'<text x="12" y="{y + 18}" font-weight="bold">{row.title}</text>')
                y += LINE + 6
                for label, value, colour in values:
                    length = LONGEST * value / max(each[1] for each in values)
                    shapes += [
                        f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
                        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="17" fill="{colour}"/>',
                        f'<text x="{LEFT + length + 6:.0f}" y="{y + 13}">{value:.1f} {unit}</text>',
                    ]
                    y += LINE
    size = f'width="{WIDTH}" height="{y + 12}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
