/* What /proc says of this process's mappings, with the kernel's lookup and from the list. */
/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "ipc/maps.h"

enum {
	PAGES = 300,
	ODD_PAGE = 200,
	WRITABLE = PROT_READ | PROT_WRITE,
};

static uint8_t *area;

static uint64_t page(size_t number)
{
	return (uintptr_t)area + number * getpagesize();
}

static int map_area(void **state)
{
	area = mmap(NULL, PAGES * (size_t)getpagesize(), WRITABLE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	return area == MAP_FAILED;
}

/* An ordinary file has no lookup, like the maps file of an older kernel. */
static int copy_of(int maps)
{
	int copy = memfd_create("maps", 0);
	char text[4096];
	ssize_t size;

	while ((size = read(maps, text, sizeof(text))) > 0)
		assert_int_equal(write(copy, text, size), size);
	assert_false(maps_has_lookup(copy));
	return copy;
}

static void expect_reach(size_t from, size_t to, bool write, size_t reached, bool shared)
{
	int files[2] = { maps_open("self") };

	files[1] = copy_of(files[0]);
	for (int i = 0; i < 2; i++) {
		struct reach reach = maps_reach(files[i], page(from) + 1, page(to), write);

		assert_int_equal(reach.end < page(to) ? reach.end : page(to), page(reached));
		assert_int_equal(reach.shared, shared);
		close(files[i]);
	}
}

static void expect_odd_page_shared(bool shared)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);

	*(volatile uint8_t *)page(ODD_PAGE) = 1;
	expect_reach(0, PAGES, true, PAGES, shared);
	expect_reach(0, ODD_PAGE, true, ODD_PAGE, false);
	expect_reach(ODD_PAGE + 1, PAGES, true, PAGES, false);
	assert_int_equal(pages_are_private(pagemap, page(0), page(ODD_PAGE) + 1), !shared);
	assert_int_equal(pages_are_private(pagemap, page(ODD_PAGE + 1) - 1, page(PAGES)), !shared);
	assert_true(pages_are_private(pagemap, page(0), page(ODD_PAGE)));
	assert_true(pages_are_private(pagemap, page(ODD_PAGE + 1), page(PAGES)));
	close(pagemap);
}

static void map_odd_page(int protection, int flags, int fd)
{
	assert_int_equal(
		mmap((void *)page(ODD_PAGE), getpagesize(), protection, flags | MAP_FIXED, fd, 0),
		page(ODD_PAGE));
}

static void one_shared_page_of_any_kind_is_noticed(void **state)
{
	int segment = shmget(IPC_PRIVATE, getpagesize(), 0600);
	int file = memfd_create("page", 0);

	assert_int_equal(shmat(segment, (void *)page(ODD_PAGE), SHM_REMAP), page(ODD_PAGE));
	shmctl(segment, IPC_RMID, NULL);
	expect_odd_page_shared(true);
	map_odd_page(WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1);
	expect_odd_page_shared(true);
	assert_int_equal(ftruncate(file, getpagesize()), 0);
	map_odd_page(WRITABLE, MAP_SHARED, file);
	expect_odd_page_shared(true);
	map_odd_page(WRITABLE, MAP_PRIVATE, file);
	expect_odd_page_shared(false);
	close(file);
}

static void a_hole_or_a_protection_ends_the_reach(void **state)
{
	map_odd_page(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	expect_reach(0, PAGES, false, PAGES, false);
	expect_reach(0, PAGES, true, ODD_PAGE, false);
	munmap((void *)page(ODD_PAGE), getpagesize());
	expect_reach(0, PAGES, false, ODD_PAGE, false);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(one_shared_page_of_any_kind_is_noticed, map_area),
		cmocka_unit_test_setup(a_hole_or_a_protection_ends_the_reach, map_area),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
