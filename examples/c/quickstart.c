/* Stores two tokens in a managed cache, and attends with a query that matches the second key. */
#include <readkv/readkv.h>
#include <stdio.h>

int main(void) {
  float k[2][64] = {{0, 1}, {1}}, v[2][64] = {{-3}, {3}}, q[64] = {200}, out[64];
  const int64_t kv_shape[] = {1, 1, 2, 64}, q_shape[] = {1, 1, 1, 64}; /* batch, heads, n, dim */
  const readkv_array keys = readkv_dense_array(k, READKV_F32, 4, kv_shape);
  const readkv_array values = readkv_dense_array(v, READKV_F32, 4, kv_shape);
  const readkv_array query = readkv_dense_array(q, READKV_F32, 4, q_shape);
  const readkv_array output = readkv_dense_array(out, READKV_F32, 4, q_shape);
  readkv_device *device = NULL;
  readkv_managed_cache *cache = NULL;
  const int failed = readkv_device_open("cpu", NULL, &device) ||
                     readkv_managed_cache_create(device, 1, 64, NULL, &cache) ||
                     readkv_managed_cache_append(cache, &keys, &values, NULL, NULL) ||
                     readkv_managed_cache_attend(cache, &query, &output, NULL, NULL);
  failed ? fprintf(stderr, "%s\n", readkv_last_error()) : printf("output[0] = %.1f\n", out[0]);
  readkv_managed_cache_destroy(cache);
  readkv_device_close(device);
  return failed;
}
