"""Dense and CSR feature matrices that the compiled core reads and writes in place."""
