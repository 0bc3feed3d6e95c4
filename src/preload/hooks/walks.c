/* libc's calls that list directories or walk them, by calls of its own that no hook sees. */
#include <string.h>

#include "preload/hooks/tree.h"
#include "preload/libc.h"

#define TO_LIST(directory, path) tree_path_to_list(directory, path, (char[TREE_PATH_SIZE]){ 0 })

EXPORT DIR *opendir(const char *path)
{
	return NEXT(opendir)(TO_LIST(AT_FDCWD, path));
}

EXPORT int scandir(const char *path, struct dirent ***list, int (*filter)(const struct dirent *),
		   int (*compare)(const struct dirent **, const struct dirent **))
{
	return NEXT(scandir)(TO_LIST(AT_FDCWD, path), list, filter, compare);
}
EXPORT_ALIAS(scandir, scandir64);

EXPORT int scandirat(int directory, const char *path, struct dirent ***list,
		     int (*filter)(const struct dirent *),
		     int (*compare)(const struct dirent **, const struct dirent **))
{
	return NEXT(scandirat)(directory, TO_LIST(directory, path), list, filter, compare);
}
EXPORT_ALIAS(scandirat, scandirat64);

EXPORT int glob(const char *pattern, int flags, int (*failed)(const char *path, int cause),
		glob_t *found)
{
	const char *redirected = tree_pattern(pattern, (char[TREE_PATH_SIZE]){ 0 });
	int result = NEXT(glob)(redirected, flags, failed, found);

	if (!result && redirected != pattern)
		for (size_t i = 0; i < found->gl_pathc; i++)
			tree_hide(found->gl_pathv[found->gl_offs + i]);
	return result;
}
EXPORT_ALIAS(glob, glob64);

/* The program's callbacks in the innermost walks of this thread that are in the tree. */
static __thread __ftw_func_t ftw_visit;
static __thread __nftw_func_t nftw_visit;

static int visit_for_ftw(const char *path, const struct stat *status, int type)
{
	return ftw_visit(path + tree_prefix_length(path), status, type);
}

EXPORT int ftw(const char *path, __ftw_func_t visit, int descriptors)
{
	const char *redirected = IN_TREE(path);
	__ftw_func_t outer = ftw_visit;

	if (redirected == path)
		return NEXT(ftw)(path, visit, descriptors);
	ftw_visit = visit;

	int result = NEXT(ftw)(redirected, visit_for_ftw, descriptors);

	ftw_visit = outer;
	return result;
}
EXPORT_ALIAS(ftw, ftw64);

static int visit_for_nftw(const char *path, const struct stat *status, int type, struct FTW *at)
{
	size_t hidden = tree_prefix_length(path);

	return nftw_visit(path + hidden, status, type,
			  &(struct FTW){ at->base - (int)hidden, at->level });
}

EXPORT int nftw(const char *path, __nftw_func_t visit, int descriptors, int flags)
{
	const char *redirected = IN_TREE(path);
	__nftw_func_t outer = nftw_visit;

	if (redirected == path)
		return NEXT(nftw)(path, visit, descriptors, flags);
	nftw_visit = visit;

	int result = NEXT(nftw)(redirected, visit_for_nftw, descriptors, flags);

	nftw_visit = outer;
	return result;
}
EXPORT_ALIAS(nftw, nftw64);

/* libc walks by the paths in its entries, so those must go on showing where the tree is. */
EXPORT FTS *fts_open(char *const *paths, int options,
		     int (*compare)(const FTSENT **, const FTSENT **))
{
	size_t count = 0, copied = 0;

	while (paths[count])
		count++;

	char **copies = calloc(count + 1, sizeof(*copies));

	while (copies && copied < count && (copies[copied] = strdup(IN_TREE(paths[copied]))))
		copied++;

	FTS *walk = copies && copied == count ? NEXT(fts_open)(copies, options, compare) : NULL;

	while (copied)
		free(copies[--copied]);
	free(copies);
	return walk;
}
EXPORT_ALIAS(fts_open, fts64_open);
