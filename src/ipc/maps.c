#include "ipc/maps.h"

#include <inttypes.h>
#include <stdio.h>

uint64_t maps_reach(const char *path, uint64_t address, uint64_t goal, bool write)
{
	FILE *file = fopen(path, "re");
	uint64_t start, end;
	char rights[5];

	if (!file)
		return address;
	while (address < goal &&
	       fscanf(file, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &start, &end, rights) == 3) {
		if (end <= address)
			continue;
		if (start > address || (write ? rights[1] != 'w' : rights[0] != 'r'))
			break;
		address = end;
	}
	fclose(file);
	return address;
}

bool maps_locate(const char *path, uint64_t address, char file[PATH_MAX], uint64_t *offset)
{
	FILE *maps = fopen(path, "re");
	uint64_t start, end;
	bool found = false;

	if (!maps)
		return false;
	while (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s", &start, &end,
		      offset) == 3 &&
	       start <= address) {
		if (address < end) {
			*offset += address - start;
			found = fscanf(maps, "%*[ ]%4095[^\n]", file) == 1 && file[0] == '/';
			break;
		}
		if (fscanf(maps, "%*[^\n]") == EOF)
			break;
	}
	fclose(maps);
	return found;
}
