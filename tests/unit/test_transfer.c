/* How a WRITE is cut into system calls where the processor may reorder stores. */
#undef TOTAL_STORE_ORDER
#define TOTAL_STORE_ORDER 0

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "preload/datapath/transfer.h"

static uint8_t source[2 * MAX_COPY + 16];

/* Returns the number of calls. The last must have the tail, and nothing else. */
static unsigned int cut(uint64_t address, uint32_t length, uint8_t tail)
{
	struct iovec buffers[] = { { source, length / 2 },
				   { source + length / 2, length - length / 2 } };
	struct transfer transfer = {
		.address = address, .length = length, .buffers = buffers, .tail = tail
	};
	unsigned int calls = 0;
	size_t moved = 0;

	for (; transfer.done < length; transfer.done += moved, calls++) {
		struct iovec pieces[MAX_PIECES];

		assert_true(transfer_next_pieces(&transfer, pieces, &moved));
		assert_ptr_equal(pieces->iov_base, source + transfer.done);
	}
	assert_int_equal(transfer.done, length);
	if (tail)
		assert_int_equal(moved, tail);
	return calls;
}

static void a_writes_tail_has_a_call_of_its_own(void **state)
{
	for (uint64_t address = 0; address < 8; address++) {
		for (uint32_t length = 1; length < 40; length++)
			assert_int_equal(cut(address, length, tail_of(address, length)),
					 address + length <= 8 ? 1 : 2);
		for (uint32_t length = MAX_COPY - 16; length < MAX_COPY + 32; length++)
			assert_in_range(cut(address, length, tail_of(address, length)), 2, 3);
	}
}

static void other_copies_are_cut_only_for_length(void **state)
{
	assert_int_equal(cut(0, MAX_COPY, 0), 1);
	assert_int_equal(cut(0, sizeof(source), 0), 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_writes_tail_has_a_call_of_its_own),
		cmocka_unit_test(other_copies_are_cut_only_for_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
