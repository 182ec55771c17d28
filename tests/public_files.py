"""Small invented files in the exact layout of each public data set. No value in them is real."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import expedia_file

COUNT = 60  # situations
MODES = ["Bike", "DriveAlone", "SharedRide(2)", "SharedRide(3+)", "Transit", "Walk", "SharedRide(2/3+)", "Ferry"]


def write(name, folder):
    """Write the files of one data set under their published names, and return the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    WRITERS[name](Path(folder), np.random.default_rng(0))
    return Path(folder)


def lines(rows, separator, ending="\n"):
    return "".join(separator.join(map(str, row)) + ending for row in rows)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def car(folder, random):
    levels = {
        "type": ["regcar", "sportuv", "sportcar", "stwagon", "truck", "van"],
        "fuel": ["gasoline", "methanol", "cng", "electric"],
        "price": [2.5, 3.75, 5.125],
        "range": [75, 200, 350],
        "acc": [2.5, 4, 6],
        "speed": [65, 100, 140],
        "pollution": [0, 0.4, 1],
        "size": [0, 1, 2, 3],
        "space": [0.7, 1],
        "cost": [1, 4, 8],
        "station": [0, 0.3, 1],
    }
    columns = {"choice": [f"choice{slot}" for slot in random.integers(1, 7, COUNT)]}
    columns |= {name: random.integers(2, size=COUNT) for name in ("college", "hsg2", "coml5")}
    columns |= {f"{name}{slot}": random.choice(levels[name], COUNT) for name in levels for slot in range(1, 7)}
    pl.DataFrame(columns).write_csv(folder / "car_wide_format.csv", quote_style="non_numeric")


def san_francisco(path, slots, random):
    rows = [["", "turker_id", *(f"mode{slot + 1}" for slot in range(slots)), "slot_chosen"]]
    for number, size in enumerate(random.integers(3, slots + 1, COUNT), 1):
        rows.append(
            [number, 1, *random.permutation(MODES[:slots])[:size], *[""] * (slots - size), random.integers(size)]
        )
    path.write_text(lines(rows, ","))


def swissmetro(folder, random):
    people = 12
    person, rows = np.repeat(np.arange(people), 9), 9 * people

    def trait(low, high):
        return random.integers(low, high + 1, people)[person]

    has_car = (person % 4 > 0).astype(int)
    columns = {"GROUP": trait(2, 3), "SURVEY": trait(0, 1), "SP": trait(1, 1), "ID": person + 1}
    columns |= {"PURPOSE": person % 3 + 1, "FIRST": trait(0, 1), "TICKET": trait(1, 10), "WHO": trait(0, 3)}
    columns |= {"LUGGAGE": trait(0, 1), "AGE": trait(1, 5), "MALE": trait(0, 1), "INCOME": trait(0, 4)}
    columns |= {"GA": person % 2, "ORIGIN": trait(1, 25), "DEST": trait(1, 26)}
    columns |= {"TRAIN_AV": trait(1, 1), "CAR_AV": has_car, "SM_AV": trait(1, 1)}
    columns |= {
        f"{rail}_{name}": random.integers(10, 200, rows) for rail in ("TRAIN", "SM") for name in ("TT", "CO", "HE")
    }
    columns["SM_SEATS"] = random.integers(2, size=rows)
    columns |= {name: random.integers(10, 200, rows) * has_car for name in ("CAR_TT", "CAR_CO")}
    columns["CHOICE"] = random.integers(1, 3 + has_car) * (person != people - 1)  # the last person's are unknown
    pl.DataFrame(columns).write_csv(folder / "swissmetro.dat", separator="\t", line_terminator="\r\n")


def modecanada(folder, random):
    rows = [["", "case", "alt", "choice", "dist", "cost", "ivt", "ovt", "freq", "income", "urban", "noalt"]]
    for case, size in enumerate(random.integers(2, 5, COUNT), 1):
        chosen, distance, income, urban = random.integers([0, 50, 5, 0], [size, 900, 70, 3])
        for slot, mode in enumerate(random.permutation(["train", "air", "bus", "car"])[:size]):
            trip = round(random.uniform(10, 200), 2), *random.integers(0, [600, 120, 30])
            rows.append([len(rows), case, mode, int(slot == chosen), distance, *trip, income, urban, size])
    (folder / "ModeCanada.csv.gz").write_bytes(gzip.compress(lines(rows, ",").encode()))


def hotel(folder, random):
    def transactions(purchases, rooms):
        for size in random.integers(1, rooms + 1, purchases):
            offered = (random.permutation(rooms)[:size] + 1).tolist()
            for product in (offered[0], 0, 0, 0, 0):
                yield {"offered_products": [0, *sorted(offered)], "product": product}

    def instance(rooms):
        return {
            "product_labels": {str(room): f"Room {room}" for room in range(1, rooms + 1)},
            "transactions": {
                "in_sample_transactions": list(transactions(COUNT - 12, rooms)),
                "out_of_sample_transactions": list(transactions(12, rooms)),
            },
            "products": list(range(rooms + 1)),
        }

    zipped(
        folder / "hotel.zip", {f"hotel/instance_{k}.json": json.dumps(instance(3 + k), indent=1) for k in range(1, 6)}
    )


def sushi(folder, random):
    orders = [[100, 1], *([0, 10, *random.permutation(100)[:10]] for _ in range(COUNT))]
    items = [[k, f"roll_{k}", *random.integers([2, 2, 12]), *random.uniform(0, [4, 3, 5, 1])] for k in range(100)]
    people = [
        [user, *random.integers([2, 6, 900, 48, 12, 2, 48, 12, 2, 2])] for user in random.permutation(10_000)[:COUNT]
    ]
    members = {
        "sushi3b.5000.10.order": lines(orders, " "),
        "sushi3.idata": lines(items, "\t"),
        "sushi3.udata": lines(people, "\t"),
    }
    zipped(folder / "sushi3-2016.zip", {f"sushi3-2016/{name}": text for name, text in members.items()})


def bakery(folder, random):
    kinds = [("Cake", "Food"), ("Tart", "Food"), ("Cookie", "Food"), ("Bear Claw", "Food"), ("Juice", "Drink")]
    flavors = ["Fig", "Plum", "Mint", "Pear", "Lime", "Date", "Kiwi", "Rose", "Anise", "Maple"]
    goods = [
        [k, f"'{flavors[k % 10]}'", f"'{kinds[k // 10][0]}'", round(random.uniform(1, 9), 2), f"'{kinds[k // 10][1]}'"]
        for k in range(50)
    ]
    receipts = [[k, *sorted(random.permutation(50)[: random.integers(1, 9)])] for k in range(1, COUNT + 1)]
    (folder / "goods.csv").write_text(lines(goods, ","))
    (folder / "20000-out1.csv").write_text(lines(receipts, ", "))


WRITERS = {
    "bakery": bakery,
    "car": car,
    "expedia": lambda folder, random: expedia_file.write(folder / "train.csv", searches=400),
    "hotel": hotel,
    "modecanada": modecanada,
    "sfshop": lambda folder, random: san_francisco(folder / "SFshop_data_final.csv", 8, random),
    "sfwork": lambda folder, random: san_francisco(folder / "SFwork_data_final.csv", 6, random),
    "sushi": sushi,
    "swissmetro": swissmetro,
}
