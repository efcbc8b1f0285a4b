# Attention within packed rows, in memory that is linear in a row's length.
#
# A strip is up to three vectors of queries, one query in each lane; the heads that share a key
# head lie side by side. Keys and values are broadcast, so the softmax never sums across lanes.
#
#     scores[key]   = sum over features of   keys[key][feature] * queries[feature]
#     sums[feature] = sum over keys of     values[key][feature] * weights[key]
#
# A bfloat16 cell (see tiles.pxd) has two features in the first product, and two keys in the second.
# A strip meets the keys a block at a time, and its sums are scaled down whenever a block has a new
# highest score.
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memset

from raytok._kernels.curves cimport power_of_two
from raytok._kernels.floats cimport (
    WIDTH, divide_up, first_lane, floats, if_between, larger, last_lane, load_floats, pair_up,
    smaller, splat, transpose,
)
from raytok._kernels.simd cimport prefetch
from raytok._kernels.team cimport CACHE_LINE
from raytok._kernels.tiles cimport STRIP, TILE, Tiles, add_products, tiles_multiply
from raytok._kernels.view cimport BFLOAT16, FLOAT32, View, load, store, view_at


cdef enum:
    BLOCK = 128  # keys; their scores take half of a first cache of 48 KB


cdef struct Attending:
    View query
    View key
    View value
    View out
    const int32_t* query_bounds
    const int32_t* key_bounds
    Py_ssize_t longest  # of the rows' keys
    Py_ssize_t parts  # items for each row and key head; they take its strips in turns
    Py_ssize_t before  # how far a query sees
    Py_ssize_t after
    float scale  # positive, and for powers of two


cdef struct Head:  # one key head of one row
    Py_ssize_t number
    Py_ssize_t first_query
    Py_ssize_t first_key
    Py_ssize_t queries  # tokens
    Py_ssize_t length  # keys
    Py_ssize_t group  # query heads
    Py_ssize_t cells  # in a query or a key
    Py_ssize_t key_vectors
    Py_ssize_t value_vectors
    floats* keys  # [key][key_vectors]
    floats* values  # [key, or pair of keys][value_vectors]
    floats* strip_queries  # [cell][STRIP]
    floats* scores  # [key in the block][STRIP]; then the weights, for each key or pair of keys
    floats* sums  # [feature][STRIP]


cdef struct Strip:
    Py_ssize_t count  # of queries
    bint is_new  # it has met no keys yet
    const char* sources[STRIP * WIDTH]
    char* targets[STRIP * WIDTH]
    float places[STRIP * WIDTH]  # in the row
    floats first_seen[STRIP]  # keys
    floats last_seen[STRIP]
    floats peak[STRIP]  # the highest scaled score so far
    floats total[STRIP]  # of the weights


cdef inline size_t attention_scratch_bytes(const Attending* job) noexcept nogil:
    cdef Py_ssize_t vectors = divide_up(job.key.size, WIDTH)
    cdef Py_ssize_t keys_and_values = 2 * (job.longest + TILE) * vectors
    return (keys_and_values + (2 * vectors * WIDTH + BLOCK) * STRIP) * sizeof(floats)


cdef inline Head head_open(
    const Attending* job, Py_ssize_t row, Py_ssize_t number, floats* scratch
) noexcept nogil:
    cdef Head head
    head.number, head.group = number, job.query.heads // job.key.heads
    head.first_query, head.first_key = job.query_bounds[row], job.key_bounds[row]
    head.queries = job.query_bounds[row + 1] - head.first_query
    head.length = job.key_bounds[row + 1] - head.first_key
    head.cells = divide_up(job.key.size * job.key.type, 4)
    head.key_vectors = divide_up(head.cells, WIDTH)
    head.value_vectors = divide_up(job.key.size, WIDTH)
    head.scores = scratch
    head.strip_queries = head.scores + BLOCK * STRIP
    head.sums = head.strip_queries + head.key_vectors * WIDTH * STRIP
    head.keys = head.sums + head.value_vectors * WIDTH * STRIP
    head.values = head.keys + (head.length + TILE) * head.key_vectors
    return head


cdef inline floats load_cells(
    const char* source, Py_ssize_t vector, Py_ssize_t size_in_bytes
) noexcept nogil:
    return load_floats(source + vector * sizeof(floats), size_in_bytes - vector * sizeof(floats))


cdef inline floats value_load(
    const Attending* job, const Head* head, Py_ssize_t key, Py_ssize_t vector, int type
) noexcept nogil:
    if key >= head.length:
        return splat(0)
    return load(view_at(&job.value, head.first_key + key, head.number), type, vector, job.key.size)


cdef inline void head_pack(const Attending* job, const Head* head, int type) noexcept nogil:
    """Copy the keys and values together, with zeros up to a whole tile."""
    cdef Py_ssize_t padded = divide_up(head.length, TILE) * TILE, key, i
    cdef const char* source
    cdef floats* target = head.keys
    for key in range(head.length):
        source = view_at(&job.key, head.first_key + key, head.number)
        for i in range(head.key_vectors):
            target[i] = load_cells(source, i, job.key.size * type)
        target += head.key_vectors
    memset(target, 0, (padded - head.length) * head.key_vectors * sizeof(floats))
    target = head.values
    for key in range(padded * type // 4):
        for i in range(head.value_vectors):
            if type == BFLOAT16:
                target[i] = pair_up(
                    value_load(job, head, 2 * key, i, type),
                    value_load(job, head, 2 * key + 1, i, type),
                )
            else:
                target[i] = value_load(job, head, key, i, type)
        target += head.value_vectors


cdef inline void strip_place(
    const Attending* job, const Head* head, Strip* strip, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Take `count` of the head's queries, from `first` on. Spare lanes repeat the last one."""
    cdef Py_ssize_t token = first // head.group, member = first % head.group, lane
    cdef const char* sources = view_at(&job.query, head.first_query, head.number * head.group)
    cdef char* targets = view_at(&job.out, head.first_query, head.number * head.group)
    strip.count, strip.is_new = count, True
    for lane in range(divide_up(count, WIDTH) * WIDTH):
        strip.sources[lane] = sources + token * job.query.token_step + member * job.query.head_step
        strip.targets[lane] = targets + token * job.out.token_step + member * job.out.head_step
        strip.places[lane] = head.length - head.queries + token
        if lane + 1 < count:
            member += 1
            if member == head.group:
                token, member = token + 1, 0


cdef inline void prefetch_heads(
    const View* view, Py_ssize_t token, Py_ssize_t head, Py_ssize_t tokens
) noexcept nogil:
    cdef const char* source = view_at(view, token, head)
    cdef Py_ssize_t i, line
    for line in range(divide_up(view.size * view.type, CACHE_LINE)):
        for i in range(tokens):
            prefetch(source + i * view.token_step + line * CACHE_LINE)


cdef inline void prefetch_next_head(
    const Attending* job, const Head* head, const Strip* strip
) noexcept nogil:
    """For the strip's tokens. A head lies scattered, so the CPU does not foresee these reads."""
    cdef Py_ssize_t place = <Py_ssize_t>strip.places[0]
    if head.group == 1 and head.queries == head.length and head.number + 1 < job.key.heads:
        prefetch_heads(&job.query, head.first_query + place, head.number + 1, strip.count)
        prefetch_heads(&job.key, head.first_key + place, head.number + 1, strip.count)
        prefetch_heads(&job.value, head.first_key + place, head.number + 1, strip.count)


cdef inline void strip_open(const Attending* job, const Head* head, Strip* strip) noexcept nogil:
    cdef Py_ssize_t vectors = divide_up(strip.count, WIDTH), lane, v, i
    cdef floats square[WIDTH]
    cdef floats places
    for v in range(vectors):
        places = load(strip.places, FLOAT32, v, STRIP * WIDTH)
        strip.first_seen[v] = larger(splat(0), places - splat(job.before))
        strip.last_seen[v] = smaller(splat(head.length - 1), places + splat(job.after))
        strip.peak[v], strip.total[v] = splat(-1e30), splat(0)
        for i in range(head.key_vectors):
            for lane in range(WIDTH):
                square[lane] = load_cells(
                    strip.sources[v * WIDTH + lane], i, job.key.size * job.key.type
                )
            transpose(square)
            for lane in range(WIDTH):
                head.strip_queries[(i * WIDTH + lane) * STRIP + v] = square[lane]


cdef inline void strip_close(const Attending* job, const Head* head, Strip* strip) noexcept nogil:
    cdef floats square[WIDTH]
    cdef floats inverse
    cdef Py_ssize_t v, i, lane
    for v in range(divide_up(strip.count, WIDTH)):
        inverse = splat(1) / strip.total[v]
        for i in range(head.value_vectors):
            for lane in range(WIDTH):
                square[lane] = head.sums[(i * WIDTH + lane) * STRIP + v] * inverse
            transpose(square)
            for lane in range(WIDTH):
                store(strip.targets[v * WIDTH + lane], job.out.type, i, job.out.size, square[lane])


cdef inline void hide_unseen(
    const Strip* strip, floats* scores, Py_ssize_t key, int vectors
) noexcept nogil:
    """Of a tile that starts at `key`."""
    cdef floats first, last
    cdef int t, v
    for v in range(vectors):
        first, last = strip.first_seen[v], strip.last_seen[v]
        for t in range(TILE):
            scores[t * STRIP + v] = if_between(
                splat(key + t), first, last, scores[t * STRIP + v], splat(-3e38)
            )


cdef inline void score_block(
    const Head* head, const Strip* strip, Py_ssize_t start, Py_ssize_t tiles, floats* highest,
    int vectors, int type,
) noexcept nogil:
    cdef Tiles product = Tiles(
        sums=head.scores, kept=NULL, cells=<const uint32_t*>(head.keys + start * head.key_vectors),
        across=head.key_vectors * WIDTH, along=1, strips=head.strip_queries, depth=head.cells,
        count=tiles,
    )
    cdef floats* scores
    cdef floats most
    cdef float all_see_from = last_lane(strip.first_seen[vectors - 1])
    cdef float all_see_to = first_lane(strip.last_seen[0])
    cdef Py_ssize_t i, key
    cdef int t, v
    tiles_multiply(&product, vectors, type)
    for v in range(vectors):
        highest[v] = splat(-3e38)
    for i in range(tiles):
        key, scores = start + i * TILE, head.scores + i * TILE * STRIP
        if key < all_see_from or key + TILE - 1 > all_see_to:
            hide_unseen(strip, scores, key, vectors)
        for v in range(vectors):
            most = scores[v]
            for t in range(1, TILE):
                most = larger(most, scores[t * STRIP + v])
            highest[v] = larger(highest[v], most)


cdef inline void weigh_block(
    floats* scores, Strip* strip, floats scale, Py_ssize_t depth, int vectors, int type
) noexcept nogil:
    """Turn the scores into `depth` cells of weights for each query."""
    cdef floats peak[STRIP]
    cdef floats total[STRIP]
    cdef floats weights, ones = pair_up(splat(1), splat(1)) if type == BFLOAT16 else splat(1)
    cdef Py_ssize_t d
    cdef int v
    for v in range(vectors):
        peak[v], total[v] = strip.peak[v], splat(0)
    for d in range(depth):
        for v in range(vectors):
            if type == BFLOAT16:
                weights = pair_up(
                    power_of_two(scores[2 * d * STRIP + v] * scale - peak[v], True),
                    power_of_two(scores[(2 * d + 1) * STRIP + v] * scale - peak[v], True),
                )
            else:
                weights = power_of_two(scores[d * STRIP + v] * scale - peak[v], False)
            scores[d * STRIP + v] = weights
            total[v] = add_products(total[v], weights, ones, type)
    for v in range(vectors):
        strip.total[v] = strip.total[v] + total[v]


cdef inline void attend_block(
    const Attending* job, const Head* head, Strip* strip, Py_ssize_t start, Py_ssize_t tiles,
    int vectors, int type,
) noexcept nogil:
    cdef floats highest[STRIP]
    cdef floats kept[STRIP]  # the share of the sums so far
    cdef floats peak
    cdef Tiles product = Tiles(
        sums=head.sums, kept=&kept[0],
        cells=<const uint32_t*>(head.values + start * type // 4 * head.value_vectors), across=1,
        along=head.value_vectors * WIDTH, strips=head.scores, depth=tiles * TILE * type // 4,
        count=divide_up(job.key.size, TILE),
    )
    cdef int v
    score_block(head, strip, start, tiles, highest, vectors, type)
    for v in range(vectors):
        peak = larger(strip.peak[v], highest[v] * splat(job.scale))
        kept[v] = power_of_two(strip.peak[v] - peak, False)
        strip.peak[v], strip.total[v] = peak, strip.total[v] * kept[v]
    weigh_block(head.scores, strip, splat(job.scale), product.depth, vectors, type)
    if strip.is_new:
        product.kept, strip.is_new = NULL, False
    tiles_multiply(&product, vectors, type)


cdef inline void attend_strip(
    const Attending* job, const Head* head, Strip* strip, int type
) noexcept nogil:
    cdef Py_ssize_t start = <Py_ssize_t>first_lane(strip.first_seen[0]) // TILE * TILE, tiles
    cdef Py_ssize_t stop = <Py_ssize_t>last_lane(strip.last_seen[(strip.count - 1) // WIDTH]) + 1
    while start < stop:
        tiles = divide_up(min(stop - start, BLOCK), TILE)
        if strip.count > 2 * WIDTH:  # constant counts, so that each case is unrolled
            attend_block(job, head, strip, start, tiles, 3, type)
        elif strip.count > WIDTH:
            attend_block(job, head, strip, start, tiles, 2, type)
        else:
            attend_block(job, head, strip, start, tiles, 1, type)
        start += BLOCK


cdef inline void attend_part(
    const Attending* job, const Head* head, Py_ssize_t part, int type
) noexcept nogil:
    cdef Strip strip
    cdef Py_ssize_t queries = head.queries * head.group, first = part * STRIP * WIDTH
    if first < queries:
        head_pack(job, head, type)
        memset(head.sums, 0, head.value_vectors * WIDTH * STRIP * sizeof(floats))  # spare features
    while first < queries:
        strip_place(job, head, &strip, first, min(queries - first, STRIP * WIDTH))
        strip_open(job, head, &strip)
        prefetch_next_head(job, head, &strip)
        attend_strip(job, head, &strip, type)
        strip_close(job, head, &strip)
        first += job.parts * STRIP * WIDTH


cdef inline void attend_item(const void* shared, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Attending job = (<const Attending*>shared)[0]
    cdef Py_ssize_t whole = item // job.parts, part = item % job.parts
    cdef Py_ssize_t row = whole // job.key.heads, number = whole % job.key.heads
    cdef Head head = head_open(&job, row, number, <floats*>scratch)
    if job.key.type == BFLOAT16:
        attend_part(&job, &head, part, BFLOAT16)
    else:
        attend_part(&job, &head, part, FLOAT32)
