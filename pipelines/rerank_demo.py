"""Rank a few documents in several languages for each query, on Ray, and print the best."""

import itertools

import raytok

QUERIES = [
    "How do I get limescale out of a kettle?",
    "Wann fährt der letzte Zug nach Hamburg?",
    "米饭要煮多长时间？",
    "¿Cada cuánto hay que regar un cactus?",
]
DOCUMENTS = [
    "Boil equal parts of vinegar and water in the kettle, and the limescale comes off.",
    "Pour détartrer une bouilloire, faites-y chauffer du vinaigre blanc, puis rincez.",
    "Der letzte Zug nach Hamburg fährt um 23:40 Uhr von Gleis 4.",
    "Последний поезд в Гамбург отправляется в 23:40.",
    "白米饭一般要煮十八分钟，再焖五分钟。",
    "ご飯は弱火で十八分ほど炊いて、五分蒸らします。",
    "Riega el cactus cada dos semanas en verano y casi nunca en invierno.",
    "ควรรดน้ำกระบองเพชรทุกสองสัปดาห์ในฤดูร้อน",
    "The museum is closed on Mondays and on public holidays.",
]


def main() -> None:
    raytok.start_ray()
    import ray.data

    pairs = [{"query": q, "document": d} for q, d in itertools.product(QUERIES, DOCUMENTS)]
    best = raytok.rerank(ray.data.from_items(pairs, override_num_blocks=1), top_k=2).take_all()
    for row in sorted(best, key=lambda row: (QUERIES.index(row["query"]), row["rank"])):
        if row["rank"] == 1:
            print(f"\n{row['query']}")
        print(f"  {row['rank']}. {row['score']:6.2f}  {row['document']}")


if __name__ == "__main__":
    main()
