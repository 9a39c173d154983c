/* The config.json of a Hugging Face GPT-2 folder. The build takes gpt2_config.c, or without Jansson
 * gpt2_config_absent.c. */
#ifndef NEAP_CLI_LM_GPT2_CONFIG_H
#define NEAP_CLI_LM_GPT2_CONFIG_H

#include <neap.h>

struct gpt2_config {
    int64_t vocabulary, positions, depth, width, heads, hidden;
    double norm_eps;
    neap_activation_function *activation;
    bool is_tied;                          /* the output layer's weight is the table of tokens */
    bool was_untied;                       /* though the file says otherwise */
    bool scales_by_width, scales_by_depth; /* attention's scores */
    struct json_t *json;                   /* all of the file, for saving */
};

/* Returns the exit status. Free the config also after a failure. */
int gpt2_read_config(const char *path, struct gpt2_config *config);
void gpt2_free_config(struct gpt2_config *config);

/* The file that describes the model as neap saves it, to be given to free, or NULL. */
char *gpt2_config_text(const struct gpt2_config *config);

#endif
