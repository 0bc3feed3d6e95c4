/*
 * In a sanitized build the compiler gives this library a constructor that starts the sanitizer's
 * runtime. Without one, a shell that has ThreadSanitizer preloaded crashes in its first setjmp().
 */
int start_sanitizer;
