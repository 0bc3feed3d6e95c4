# Writes OUTPUT, a C file that names this build by VERSION and a digest of the files below SOURCE.
file(GLOB_RECURSE files ${SOURCE}/*.[chS])
foreach(file ${files})
	file(SHA256 ${file} digest)
	string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${OUTPUT} "const char weft_build_id[] = \"${VERSION}+${digest}\";\n")
