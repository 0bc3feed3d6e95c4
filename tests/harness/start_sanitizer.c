/*
 * In a sanitized build the compiler gives this library a constructor that starts the sanitizer's
 * runtime. Without one, a shell that has ThreadSanitizer preloaded crashes in its first setjmp().
 * It runs before all others: started inside p11-kit's newlocale(), AddressSanitizer breaks a lock.
 */
int start_sanitizer;
