/* Pages a model through a quarter of its size, one weight at a time.
 *
 *     walk model.safetensors [BUDGET]
 */
#include <inttypes.h>
#include <pager/pager.h>
#include <stdio.h>
#include <stdlib.h>

static void check(pager_status status) {
  if (status == PAGER_OK) return;
  fprintf(stderr, "walk: %s\n", pager_error_message());
  exit(status == PAGER_ERROR_BUDGET_TOO_SMALL ? 1 : 2);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: walk MODEL [BUDGET]\n", stderr);
    return 2;
  }
  pager_model* model;
  pager_model_info info = {.struct_size = sizeof info};
  check(pager_model_open(argv[1], &model));
  check(pager_model_get_info(model, &info));

  pager_t* pager;
  pager_vbar* vbar;
  pager_options options = {.struct_size = sizeof options};
  check(pager_parse_size(argc > 2 ? argv[2] : "25%", info.bytes, &options.budget));
  check(pager_create(&options, &pager));
  check(pager_vbar_open(pager, model, &vbar));

  void* stream = NULL; /* Yours goes here. */
  for (int step = 0; step < 3; ++step) {
    for (uint32_t index = 0; index < info.weight_count; ++index) {
      pager_weight weight = {.struct_size = sizeof weight};
      pager_lease* lease;
      void* address;
      check(pager_model_get_weight(model, index, &weight));
      check(pager_pin(vbar, &index, 1, stream, 0, &lease));
      check(pager_lease_address(lease, weight.tensors[0], &address));
      /* Queue the kernels that read `address` here. There is no need to wait for them. */
      check(pager_unpin(lease));
    }
  }

  pager_stats stats = {.struct_size = sizeof stats};
  check(pager_get_stats(pager, &stats));
  printf("%s: %" PRIu64 " bytes of weights ran in %" PRIu64 ", streaming %" PRIu64 " a step\n",
         pager_device(pager), stats.model_bytes, stats.peak_device_bytes,
         stats.streamed_bytes_per_step);

  check(pager_vbar_close(vbar));
  check(pager_destroy(pager));
  pager_model_destroy(model);
  return 0;
}
