/* Each way in which libc reaches sysfs. `sysfs_calls FILE` instead prints FILE for each line of
 * input. */
#undef _FORTIFY_SOURCE
#define _FORTIFY_SOURCE 2

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/weft0"
#define FUNCTION "/sys/devices/pcifff0:00/fff0:00:01.0/fff0:01:00.0"

/* The compiler cannot know it, so it calls the fortified functions. */
static volatile size_t room = 100;
static int found;

static void links_are_worded_as_the_kernels(void **state)
{
	char class[128] = "", device[128] = "";

	assert_true(readlink(DEVICE, class, room) > 0);
	assert_string_equal(class,
			    "../../devices/pcifff0:00/fff0:00:01.0/fff0:01:00.0/infiniband/weft0");
	assert_true(readlinkat(AT_FDCWD, DEVICE "/device", device, room) > 0);
	assert_string_equal(device, "../../../fff0:01:00.0");
}

static void every_way_leads_to_the_function(void **state)
{
	static const char *const ways[] = {
		DEVICE "/device",
		DEVICE "/../..",
		"/sys/class/infiniband_verbs/uverbs0/device",
		"/sys/class/infiniband_mad/umad0/device",
		"/sys/bus/pci/devices/fff0:01:00.0",
		"/sys/class/pci_bus/fff0:01/../../fff0:01:00.0",
	};
	char path[PATH_MAX];

	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		assert_non_null(realpath(ways[i], path));
		assert_string_equal(path, FUNCTION);
	}
	/* The oldest of glibc's versions of realpath() cannot allocate. */
	char *allocated = canonicalize_file_name(FUNCTION);

	assert_string_equal(allocated ?: "", FUNCTION);
	free(allocated);
	assert_non_null(realpath(FUNCTION "/subsystem", path));
	assert_string_equal(path, "/sys/bus/pci");
}

static int visit(const char *path, const struct stat *status, int type)
{
	found += !strcmp(path, DEVICE "/ports/1/lid");
	return 0;
}

static int visit_at(const char *path, const struct stat *status, int type, struct FTW *at)
{
	return strcmp(path + at->base, "lid") ? 0 : visit(path, status, type);
}

static void walks_find_a_file(void **state)
{
	FTS *walk = fts_open((char *[]){ DEVICE, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW, NULL);

	for (FTSENT *entry; (entry = fts_read(walk));)
		found += !strcmp(entry->fts_name, "lid");
	fts_close(walk);
	assert_false(ftw(DEVICE "/ports", visit, 8));
	assert_false(nftw(DEVICE "/ports", visit_at, 8, FTW_PHYS));
	assert_int_equal(found, 3);
}

static void shared_directories_have_the_hosts_entries(void **state)
{
	int classes = open("/sys/class", O_DIRECTORY);
	struct dirent **names;
	glob_t paths;

	assert_false(faccessat(classes, "infiniband/weft0/node_guid", R_OK, 0));
	assert_int_equal(scandirat(classes, "infiniband", &names, NULL, alphasort), 3);
	assert_string_equal(names[2]->d_name, "weft0");
	assert_false(glob("/sys/class/infiniband*", 0, NULL, &paths));
	assert_int_equal(paths.gl_pathc, 3);
	assert_false(glob("/sys/bus/pci/devices/*/infiniband/*", GLOB_APPEND, NULL, &paths));
	assert_int_equal(paths.gl_pathc, 4);
	assert_string_equal(paths.gl_pathv[3],
			    "/sys/bus/pci/devices/fff0:01:00.0/infiniband/weft0");
}

static void freopen_and_statfs(void **state)
{
	struct statfs status;
	char line[16];

	assert_non_null(freopen(DEVICE "/node_type", "r", stdin));
	assert_non_null(fgets(line, sizeof(line), stdin));
	assert_string_equal(line, "1: CA\n");
	assert_false(statfs(DEVICE, &status));
	assert_int_equal(status.f_type, SYSFS_MAGIC);
}

static void show(ssize_t length, const char *text)
{
	printf("%.*s|", length > 0 ? (int)length - 1 : 4, length > 0 ? text : "gone");
}

/* It keeps the file open, and goes back to its start in four ways. */
static int follow(const char *path)
{
	int first = open(path, O_RDONLY), second = open(path, O_RDONLY);
	FILE *third = fopen(path, "r"), *fourth = fopen(path, "r");
	char text[128];

	do {
		show(pread(first, text, room, 0), text);
		show(lseek(second, 0, SEEK_SET) ?: read(second, text, room), text);
		show(fseek(third, 0, SEEK_SET) ?: (ssize_t)fread(text, 1, room, third), text);
		rewind(fourth);
		show((ssize_t)fread(text, 1, room, fourth), text);
		puts("");
		fflush(stdout);
	} while (getchar() != EOF);
	return fclose(third) || fclose(fourth);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(links_are_worded_as_the_kernels),
		cmocka_unit_test(every_way_leads_to_the_function),
		cmocka_unit_test(walks_find_a_file),
		cmocka_unit_test(shared_directories_have_the_hosts_entries),
		cmocka_unit_test(freopen_and_statfs),
	};

	return argc > 1 ? follow(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
